#pragma once

#include "ops/autograd_ops.h"
#include "ops/derivation.h"
#include "plan/pipeline.h"

namespace firesteel {

// As GraphRecorder::reached_by_gradients, before the backward has run and with no op run.
inline std::optional<std::vector<bool>> try_gradients(Graph graph, std::span<const ValueId> outputs,
                                                      std::span<const ValueId> inputs,
                                                      bool create_graph) {
  const auto is_usable = [&](ValueId value) {
    return value != kNoValue && graph.values[value].requires_grad &&
           graph.layout(value).is_readable() && graph.layout(value).numel() > 0;
  };
  if (!std::ranges::all_of(outputs, is_usable) || !std::ranges::all_of(inputs, is_usable))
    return std::nullopt;
  Node node = {gradients_op(), std::vector(3, Argument{Argument::Kind::TensorList})};
  for (const ValueId output : outputs) {
    node.arguments[0].values.push_back(output);
    node.arguments[1].values.push_back(graph.add_input(graph.layout(output).contiguous()));
  }
  for (const ValueId input : inputs) {
    node.arguments[2].values.push_back(input);
    Layout layout = gradient_layout(graph.layout(input));
    layout.offset = 0;
    node.results.push_back(graph.add_tensor(std::move(layout), 0));
  }
  node.arguments.insert(node.arguments.end(), 2, Argument::of_constant(create_graph));
  graph.append(std::move(node));
  return computed_gradients(std::move(graph));
}

}  // namespace firesteel
