// The ops that are ours, not ATen's.
#include <torch/library.h>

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

}  // namespace

c10::OperatorHandle own_op(std::string_view name) {
  static const torch::Library* const library = [] {
    auto* made =
        new torch::Library(torch::Library::FRAGMENT, "firesteel", std::nullopt, __FILE__, __LINE__);
    // Only a plan can run these two.
    made->def("join_autograd(Tensor[] values) -> ()");
    made->def(
        "attention_backward(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, Tensor out, "
        "Tensor gradient, bool is_causal, float? scale) -> (Tensor, Tensor, Tensor)");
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
  table.add("firesteel::join_autograd", {.op_class = OpClass::Checked});
  table.add("firesteel::outlined", {});
  table.add("firesteel::collective firesteel::outlined_with_effects", {.foreign = true});
}

}  // namespace firesteel
