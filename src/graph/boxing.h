// Between nodes and the dispatcher's stack.
#pragma once

#include <ATen/ScalarOps.h>

#include "graph/graph.h"

namespace firesteel {

// `source` has `tensor(value)` and `number(value)`.
template <typename Source>
c10::IValue box(const Graph& graph, const Argument& argument, Source& source) {
  switch (argument.kind) {
    case Argument::Kind::Constant: return argument.constant;
    case Argument::Kind::WrappedNumber:
      return at::native::wrapped_scalar_tensor(source.number(argument.value()));
    case Argument::Kind::Value:
      if (graph.values[argument.value()].is_number) return source.number(argument.value());
      return source.tensor(argument.value());
    case Argument::Kind::TensorList: {
      c10::List<at::Tensor> list;
      list.reserve(argument.values.size());
      for (const ValueId value : argument.values) list.push_back(source.tensor(value));
      return list;
    }
    case Argument::Kind::OptionalTensorList: {
      c10::List<std::optional<at::Tensor>> list;
      for (const ValueId value : argument.values)
        list.push_back(value == kNoValue ? std::nullopt : std::optional(source.tensor(value)));
      return list;
    }
    case Argument::Kind::NumberList: {
      c10::impl::GenericList list = argument.constant.toList().copy();
      for (size_t i = 0; i < list.size(); ++i) {
        if (argument.values[i] != kNoValue) list.set(i, source.number(argument.values[i]));
      }
      return list;
    }
  }
  return {};
}

// Dispatches the node, and calls take(position, tensor) for each result. Returns their count.
template <typename Source, typename Take>
size_t dispatch(const Graph& graph, const Node& node, Source& source, Take take) {
  std::vector<c10::IValue> stack;
  stack.reserve(std::max(node.arguments.size(), node.results.size()));
  for (const Argument& argument : node.arguments) stack.push_back(box(graph, argument, source));
  {
    const c10::AutoGradMode grad_mode(node.grad_enabled);
    const c10::impl::ExcludeDispatchKeyGuard casts(
        node.is_below_autocast ? c10::autocast_dispatch_keyset : c10::DispatchKeySet());
    node.op.callBoxed(stack);
  }
  size_t position = 0;
  for (c10::IValue& result : stack) {
    if (result.isTensor()) {
      take(position++, std::move(result).toTensor());
    } else if (result.isTensorList()) {
      for (const c10::IValue& item : result.toListRef()) take(position++, item.toTensor());
    }
  }
  return position;
}

}  // namespace firesteel
