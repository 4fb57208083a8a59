// Runs a node through torch's dispatcher, with autograd and autocast as in eager.
#include <ATen/ScalarOps.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/GradMode.h>

#include "runtime/workspace.h"

namespace firesteel {
namespace {

c10::IValue box(const Argument& argument, const Workspace& workspace) {
  switch (argument.kind) {
    case Argument::Kind::Constant: return argument.constant;
    case Argument::Kind::WrappedNumber:
      return at::native::wrapped_scalar_tensor(workspace.number(argument.value()));
    case Argument::Kind::Value:
      if (workspace.plan().graph.values[argument.value()].is_number)
        return workspace.number(argument.value());
      return workspace.tensor(argument.value());
    case Argument::Kind::TensorList: {
      c10::List<at::Tensor> list;
      list.reserve(argument.values.size());
      for (const ValueId value : argument.values) list.push_back(workspace.tensor(value));
      return list;
    }
    case Argument::Kind::OptionalTensorList: {
      c10::List<std::optional<at::Tensor>> list;
      for (const ValueId value : argument.values) {
        list.push_back(value == kNoValue ? std::nullopt : std::optional(workspace.tensor(value)));
      }
      return list;
    }
  }
  return {};
}

bool has_strides(const at::Tensor& tensor, const Layout& layout) {
  if (!layout.plain || layout.numel() == 0) return true;
  const c10::IntArrayRef strides = tensor.strides();
  for (int64_t dim = 0; dim < layout.rank(); ++dim) {
    if (strides[dim] != layout.strides[dim] && layout.sizes[dim] > 1) return false;
  }
  return true;
}

// Later kernels address the result by its recorded layout, so that must hold.
void keep_result(int32_t index, size_t position, at::Tensor tensor, Workspace& workspace) {
  const Graph& graph = workspace.plan().graph;
  const Node& node = graph.nodes[index];
  if (position >= node.results.size()) throw LayoutChanged(node.op);
  const ValueId result = node.results[position];
  if (tensor.defined() != (result != kNoValue)) throw LayoutChanged(node.op);
  if (result == kNoValue) return;
  const GraphValue& value = graph.values[result];
  if (tensor.sizes() != c10::IntArrayRef(value.layout.sizes) ||
      tensor.scalar_type() != value.layout.dtype) {
    throw LayoutChanged(node.op);
  }
  if (value.producer != index) return;
  if (!has_strides(tensor, value.layout)) {
    // A backend's setting can change a fresh result's memory format.
    if (value.storage != result || !value.layout.dense()) throw LayoutChanged(node.op);
    tensor =
        at::empty_strided(value.layout.sizes, value.layout.strides, tensor.options()).copy_(tensor);
  }
  workspace.owned_slot(workspace.plan().slots[result]) = std::move(tensor);
}

}  // namespace

void run(const DispatchedNode& step, Workspace& workspace) {
  const Node& node = workspace.plan().graph.nodes[step.node];
  std::vector<c10::IValue> stack;
  stack.reserve(std::max(node.arguments.size(), node.results.size()));
  for (const Argument& argument : node.arguments) stack.push_back(box(argument, workspace));
  const c10::AutoGradMode grad_mode(node.grad_enabled);
  node.op.callBoxed(stack);

  size_t position = 0;
  for (c10::IValue& result : stack) {
    if (result.isTensor()) {
      keep_result(step.node, position++, std::move(result).toTensor(), workspace);
    } else if (result.isTensorList()) {
      for (const c10::IValue& item : result.toListRef())
        keep_result(step.node, position++, item.toTensor(), workspace);
    }
  }
  if (position != node.results.size()) throw LayoutChanged(node.op);
}

}  // namespace firesteel
