// The ops that are ours, not ATen's.
#include <ATen/autocast_mode.h>
#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/where.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/library.h>

#include "graph/call_out.h"
#include "ops/family.h"

namespace firesteel {
namespace {

void call_out(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const size_t count = op.schema().arguments().size();
  const auto callee = c10::static_intrusive_pointer_cast<CallOut>(stack->back().toCapsule());
  const std::vector<at::Tensor> tensors = torch::jit::peek(*stack, 0, count).toTensorVector();
  torch::jit::drop(*stack, count);
  stack->emplace_back(callee->run(tensors));
}

// A program can tell a cached cast from a new one, and shares the cache with its eager parts.
at::Tensor cached_cast(const at::Tensor& weight, c10::ScalarType dtype) {
  return at::autocast::cached_cast(dtype, weight, weight.device().type());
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

// The end of flex attention. `absorb` makes one form of it and of what leads to its scores.
at::Tensor attend(const at::Tensor& scores, const at::Tensor& seen, const at::Tensor& value) {
  return at::_safe_softmax(at::where(seen, scores, -INFINITY), -1).matmul(value);
}

bool attend_layout(const Graph& graph, const Node& node, Layout& result) {
  const Layout &scores = *graph.layout(node.arguments[0]),
               &value = *graph.layout(node.arguments[2]);
  c10::DimVector sizes = scores.sizes;
  sizes.back() = value.sizes.back();
  return scores.sizes[0] == value.sizes[0] && scores.sizes[1] == value.sizes[1] &&
         scores.sizes[3] == value.sizes[2] &&
         broadcasts_to(graph.layout(node.arguments[1]), scores.sizes) && contiguous(sizes, result);
}

}  // namespace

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
    made->def("cached_cast(Tensor self, ScalarType dtype) -> Tensor", cached_cast);
    made->def("attend(Tensor scores, Tensor seen, Tensor value) -> Tensor", attend);
    // As `bernoulli_` on dense bools. A target brings the kernel.
    made->def("draw_mask_(Tensor(a!) self, float p) -> Tensor(a!)",
              {at::Tag::nondeterministic_seeded});
    // Unlike `as_strided`, it is known to stay within its operand.
    made->def("rearranged(Tensor(a) self, int[] sizes, int[] strides) -> Tensor(a)",
              [](const at::Tensor& self, at::IntArrayRef sizes, at::IntArrayRef strides) {
                return self.as_strided(sizes, strides);
              });
    define_autograd_ops(*made);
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

Rows own_ops_rows() {
  return {
      {.names = "firesteel::join_autograd firesteel::exit_mark", .op_class = OpClass::Checked},
      {.names = "firesteel::cached_cast",
       .op_class = OpClass::Total,
       .fills_cache = true,
       .layout = like_first},
      {.names = "firesteel::attend", .op_class = OpClass::Total, .layout = attend_layout},
      {.names = "firesteel::draw_mask_", .op_class = OpClass::Total},
      {.names = "firesteel::rearranged", .op_class = OpClass::View},
      {.names = "firesteel::outlined"},
      {.names = "firesteel::collective firesteel::outlined_with_effects", .foreign = true},
  };
}

}  // namespace firesteel
