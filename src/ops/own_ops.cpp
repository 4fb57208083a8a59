// The ops that are ours, not ATen's.
#include <ATen/ops/scaled_dot_product_attention.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/library.h>

#include <map>

#include "graph/call_out.h"
#include "ops/families.h"

namespace firesteel {
namespace {

void call_out(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const size_t count = op.schema().arguments().size();
  const auto callee = c10::static_intrusive_pointer_cast<CallOut>(stack->back().toCapsule());
  const std::vector<at::Tensor> tensors = torch::jit::peek(*stack, 0, count).toTensorVector();
  torch::jit::drop(*stack, count);
  stack->emplace_back(callee->run(tensors));
}

// For cross-checks. A plan has a kernel of its own.
std::tuple<at::Tensor, at::Tensor, at::Tensor> attention_backward(
    const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const std::optional<at::Tensor>& mask, const at::Tensor& /*out*/, const at::Tensor& gradient,
    bool is_causal, std::optional<double> scale) {
  const c10::AutoGradMode grad_mode(true);
  std::vector<at::Tensor> leaves = {query, key, value};
  for (at::Tensor& leaf : leaves) leaf = leaf.detach().requires_grad_();
  const at::Tensor result = at::scaled_dot_product_attention(
      leaves[0], leaves[1], leaves[2], mask, 0, is_causal, scale, /*enable_gqa=*/true);
  const std::vector<at::Tensor> gradients = torch::autograd::grad({result}, leaves, {gradient});
  return {gradients[0], gradients[1], gradients[2]};
}

// So that tests can walk the tables: the ATen overloads that have a property.
std::vector<std::string> ops_that(std::string_view property) {
  const std::map<std::string_view, bool (*)(const OpInfo&)> tests = {
      {"cannot raise",
       [](const OpInfo& i) { return i.op_class == OpClass::Total || i.op_class == OpClass::View; }},
      {"take changing numbers", [](const OpInfo& i) { return i.pointwise; }},
      {"have a layout rule", [](const OpInfo& i) { return i.layout != nullptr; }},
      {"have a derivative",
       [](const OpInfo& i) { return i.derive != nullptr || i.expose != nullptr; }}};
  const auto test = tests.find(property);
  TORCH_CHECK(test != tests.end(), "ops have no property '", property, "'");
  std::vector<std::string> names;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (op && name.name.starts_with("aten::") && test->second(op_info(*op)))
      names.push_back(c10::toString(name));
  }
  return names;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(firesteel, library) {
  library.def("ops_that(str property) -> str[]", ops_that);
}

c10::OperatorHandle own_op(std::string_view name) {
  static const torch::Library* const library = [] {
    auto* made =
        new torch::Library(torch::Library::FRAGMENT, "firesteel", std::nullopt, __FILE__, __LINE__);
    // Only a plan can run these two.
    made->def("join_autograd(Tensor[] values) -> ()");
    made->def("exit_mark(Tensor[] kept, int exit) -> ()");
    made->def(
        "attention_backward(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, Tensor out, "
        "Tensor gradient, bool is_causal, float? scale) -> (Tensor, Tensor, Tensor)",
        attention_backward);
    for (const char* schema :
         {"collective(Tensor(a!)[] tensors, Capsule callee) -> Tensor[]",
          "outlined(Tensor[] inputs, Capsule callee) -> Tensor[]",
          "outlined_with_effects(Tensor[] inputs, Capsule callee) -> Tensor[]"}) {
      made->def(schema, torch::CppFunction::makeFromBoxedFunction<&call_out>());
    }
    return made;
  }();
  static_cast<void>(library);
  return c10::Dispatcher::singleton().findSchemaOrThrow(std::string(name).c_str(), "");
}

void add_own_ops(OpTable& table) {
  table.add("firesteel::join_autograd firesteel::exit_mark", {.op_class = OpClass::Checked});
  table.add("firesteel::outlined", {});
  table.add("firesteel::collective firesteel::outlined_with_effects", {.foreign = true});
}

}  // namespace firesteel
