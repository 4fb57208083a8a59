#include "ops/autograd_ops.h"

#include <ATen/ops/empty_strided.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "graph/splice.h"
#include "ops/family.h"

namespace firesteel {
namespace {

namespace autograd = torch::autograd;

std::vector<at::Tensor> gradients(at::TensorList outputs, at::TensorList seeds,
                                  at::TensorList inputs, bool retain_graph, bool create_graph) {
  std::vector<at::Tensor> results =
      autograd::grad(outputs.vec(), inputs.vec(), seeds.vec(), retain_graph, create_graph, true);
  const c10::AutoGradMode grad_mode(create_graph);
  for (size_t i = 0; i < results.size(); ++i) {
    at::Tensor& result = results[i];
    if (!result.defined() || result.layout() != c10::kStrided) continue;
    const Layout wanted = gradient_layout(Layout::of(inputs[i]));
    const bool is_own = result.use_count() == 1 && result.storage().unique() &&
                        result.storage_offset() == 0 && Layout::of(result).is_readable() &&
                        result.strides() == c10::IntArrayRef(wanted.strides);
    if (!is_own)
      result = at::empty_strided(wanted.sizes, wanted.strides, result.options()).copy_(result);
  }
  return results;
}

at::Tensor leaf(const at::Tensor& tensor) { return tensor.detach().set_requires_grad(true); }

// No tensor in here gets an edge.
struct Unconnected {
  at::Tensor result;
  std::vector<at::Tensor> saved;
  c10::IValue derivative;
};

struct WithDerivative : autograd::Function<WithDerivative> {
  static at::Tensor forward(autograd::AutogradContext* context, at::TensorList /*inputs*/,
                            const Unconnected& parts) {
    at::Tensor result = parts.result.clone();
    std::vector<at::Tensor> saved = parts.saved;
    for (at::Tensor& tensor : saved) tensor = tensor.is_same(parts.result) ? result : tensor;
    context->saved_data["saves"] = !saved.empty();
    context->save_for_backward(std::move(saved));
    context->saved_data["derivative"] = parts.derivative;
    return result;
  }

  static autograd::variable_list backward(autograd::AutogradContext* context,
                                          autograd::variable_list tensors) {
    if (context->saved_data["saves"].toBool())
      std::ranges::copy(context->get_saved_variables(), std::back_inserter(tensors));
    autograd::variable_list results = c10::static_intrusive_pointer_cast<CustomDerivative>(
                                          context->saved_data["derivative"].toCapsule())
                                          ->gradients(tensors);
    results.emplace_back();
    return results;
  }
};

void with_derivative(const c10::OperatorHandle& /*op*/, torch::jit::Stack* stack) {
  const std::vector<c10::IValue> given = torch::jit::pop(*stack, 4);
  const std::vector<at::Tensor> inputs = given[1].toTensorVector();
  stack->emplace_back(
      WithDerivative::apply(at::TensorList(inputs),
                            Unconnected{given[0].toTensor(), given[2].toTensorVector(), given[3]}));
}

bool with_derivative(GraphBuilder& b, const Node& node) {
  b.define("clone", {b.operand(node, 0)}, node.results);
  return true;
}

bool with_derivative(Derivation& d) {
  const CustomDerivative& derivative = *CustomDerivative::of(d.node);
  const auto &inputs = d.node.arguments[1].values, &saved = d.node.arguments[2].values;
  const auto source_of = [&](size_t position) {
    const bool is_result = position == 0 || saved[position - 1] == d.node.arguments[0].value();
    return is_result ? d.node.results[0] : saved[position - 1];
  };
  for (size_t i = 0; i < derivative.sources.size(); ++i) {
    const Layout& given = d.forward.layout(source_of(derivative.sources[i]));
    if (!derivative.graph.layout(derivative.graph.inputs[i]).matches(given.sizes, given.strides))
      return false;
  }
  std::vector<Expr> tensors = {d.gradient().laid_out(d.result_layout())};
  for (size_t i = 0; i < saved.size(); ++i) tensors.push_back(d.tensor(source_of(i + 1)));

  const auto give = [&](size_t input, const Expr& gradient) {
    const Layout& layout = d.forward.layout(inputs[input]);
    if (d.wants_value(inputs[input]))
      d.add(inputs[input], gradient.sum_to(layout.sizes).converted(layout.dtype));
  };
  if (d.is_final && !d.is_stale) {
    std::vector<ValueId> sources;
    sources.reserve(derivative.sources.size());
    for (const size_t position : derivative.sources) sources.push_back(tensors[position].value());
    const std::vector<ValueId> results = splice(d.builder.graph, derivative.graph, sources, false);
    for (size_t i = 0; i < results.size(); ++i) give(i, d.builder.value(results[i]));
    return true;
  }
  std::vector<Layout> layouts;
  for (const ValueId input : inputs) layouts.push_back(d.forward.layout(input).contiguous());
  const std::vector<Expr> results =
      d.builder.call_giving("firesteel::outlined_with_effects",
                            {tensors, Expr::of_constant(d.node.arguments[3].constant)}, layouts);
  for (size_t i = 0; i < results.size(); ++i) give(i, results[i]);
  return true;
}

}  // namespace

void define_autograd_ops(torch::Library& library) {
  library.def(
      "gradients(Tensor[] outputs, Tensor[] seeds, Tensor[] inputs, bool retain_graph, "
      "bool create_graph) -> Tensor[]",
      gradients);
  library.def("leaf(Tensor(a) self) -> Tensor(a)", leaf);
  library.def(
      "with_derivative(Tensor self, Tensor[] inputs, Tensor[] saved, Capsule derivative) -> Tensor",
      torch::CppFunction::makeFromBoxedFunction<static_cast<void (*)(
          const c10::OperatorHandle&, torch::jit::Stack*)>(&with_derivative)>());
}

c10::OperatorHandle gradients_op() {
  static const c10::OperatorHandle op = own_op("firesteel::gradients");
  return op;
}

c10::OperatorHandle leaf_op() {
  static const c10::OperatorHandle op = own_op("firesteel::leaf");
  return op;
}

c10::OperatorHandle with_derivative_op() {
  static const c10::OperatorHandle op = own_op("firesteel::with_derivative");
  return op;
}

Rows autograd_ops_rows() {
  return {
      {.names = "firesteel::gradients", .op_class = OpClass::Total, .fills_cache = true},
      {.names = "firesteel::leaf", .op_class = OpClass::View},
      {.names = "firesteel::with_derivative",
       .op_class = OpClass::Total,
       .derive = with_derivative,
       .precision = Precision::Own,
       .lower = with_derivative},
  };
}

}  // namespace firesteel
