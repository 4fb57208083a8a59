// Runs a node through torch's dispatcher, with autograd and autocast as in eager.
#include <ATen/ops/empty_strided.h>

#include "graph/boxing.h"
#include "graph/call_out.h"
#include "ops/op_info.h"
#include "runtime/workspace.h"

namespace firesteel {
namespace {

// The passes have relied on which results share memory with an operand, and on which are one.
bool keeps_aliasing(int32_t index, ValueId result, const at::Tensor& tensor,
                    const Workspace& workspace) {
  const Graph& graph = workspace.plan().graph;
  const Node& node = graph.nodes[index];
  if (graph.values[result].producer != index) return tensor.is_same(workspace.tensor(result));
  if (graph.storage(result) != result || !tensor.has_storage() ||
      (tensor.use_count() == 1 && tensor.storage().unique())) {
    return true;
  }
  bool shares = false;
  node.for_each_operand([&](ValueId value) {
    if (graph.values[value].is_number) return;
    const at::Tensor& operand = workspace.tensor(value);
    shares |= operand.has_storage() && operand.is_alias_of(tensor);
  });
  return !shares;
}

// Later kernels address the result by its recorded layout, so that must hold.
void keep_result(int32_t index, size_t position, at::Tensor tensor, Workspace& workspace) {
  const Graph& graph = workspace.plan().graph;
  const Node& node = graph.nodes[index];
  if (position >= node.results.size()) throw LayoutChanged(node.op);
  const ValueId result = node.results[position];
  // A backward op may give more gradients than it was asked for.
  if (result == kNoValue && (!tensor.defined() || name_of(node).ends_with("_backward"))) return;
  if (result == kNoValue || !tensor.defined()) throw LayoutChanged(node.op);
  const GraphValue& value = graph.values[result];
  if (tensor.sizes() != c10::IntArrayRef(value.layout.sizes) ||
      tensor.scalar_type() != value.layout.dtype) {
    throw LayoutChanged(node.op);
  }
  if (CallOut::of(node) == nullptr && !keeps_aliasing(index, result, tensor, workspace))
    throw LayoutChanged(node.op);
  if (value.producer != index) return;
  // Some versions of torch keep a cast that was made under no_grad.
  if (node.op == cached_cast_op() && tensor.requires_grad() != value.requires_grad)
    throw LayoutChanged(node.op);
  if (value.layout.is_readable() && !value.layout.matches(tensor.sizes(), tensor.strides())) {
    // A backend's setting can change a fresh result's memory format.
    if (value.storage != result || !value.layout.dense()) throw LayoutChanged(node.op);
    const c10::AutoGradMode grad_mode(node.grad_enabled);
    tensor =
        at::empty_strided(value.layout.sizes, value.layout.strides, tensor.options()).copy_(tensor);
  }
  // Grad mode was on in eager. A view of a hidden tensor that is made without it takes no history.
  if (value.storage == result && !node.grad_enabled &&
      (value.requires_grad || CallOut::of(node) != nullptr) && tensor.is_view())
    tensor = tensor.tensor_data();
  workspace.owned_slot(workspace.plan().slots[result]) = std::move(tensor);
}

}  // namespace

void run(const DispatchedNode& step, Workspace& workspace) {
  const Graph& graph = workspace.plan().graph;
  const Node& node = graph.nodes[step.node];
  if (node.region) return join_autograd(node.region, workspace);
  if (is_exit_mark(node)) {
    workspace.overseer->exit = static_cast<int32_t>(node.arguments[1].constant.toInt());
    workspace.overseer->kept.clear();
    node.for_each_operand(
        [&](ValueId value) { workspace.overseer->kept.push_back(workspace.tensor(value)); });
    return;
  }
  const size_t count = dispatch(graph, node, workspace, [&](size_t position, at::Tensor result) {
    keep_result(step.node, position, std::move(result), workspace);
  });
  if (count != node.results.size()) throw LayoutChanged(node.op);
}

void run_unfused(const Graph& graph, std::span<const PlanInput> inputs,
                 std::span<at::Tensor> outputs) {
  struct Values {
    [[nodiscard]] at::Tensor tensor(ValueId value) const { return all[value].toTensor(); }
    [[nodiscard]] c10::Scalar number(ValueId value) const { return all[value].toScalar(); }
    std::vector<c10::IValue> all;
  } values = {std::vector<c10::IValue>(graph.values.size())};
  for (size_t i = 0; i < inputs.size(); ++i) {
    values.all[graph.inputs[i]] =
        inputs[i].tensor != nullptr ? c10::IValue(*inputs[i].tensor) : inputs[i].number;
  }
  std::vector<const Node*> last_reader(graph.values.size());
  for (const Node& node : graph.nodes)
    node.for_each_operand([&](ValueId value) { last_reader[value] = &node; });
  for (const ValueId output : graph.outputs) last_reader[output] = nullptr;
  for (const Node& node : graph.nodes) {
    dispatch(graph, node, values, [&](size_t position, at::Tensor result) {
      if (position < node.results.size() && node.results[position] != kNoValue)
        values.all[node.results[position]] = std::move(result);
    });
    node.for_each_operand([&](ValueId value) {
      if (last_reader[value] == &node) values.all[value] = {};
    });
  }
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = values.tensor(graph.outputs[i]);
}

}  // namespace firesteel
