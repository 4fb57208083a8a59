#include "graph/graph.h"

#include <stdexcept>

namespace firesteel {

void Graph::append(Node node) {
  for (const ValueId result : node.results) {
    bool is_new = result != kNoValue;
    node.for_each_operand([&](ValueId operand) { is_new &= operand != result; });
    if (is_new) values[result].producer = static_cast<int32_t>(nodes.size());
  }
  nodes.push_back(std::move(node));
}

ValueId Graph::add_tensor(Layout layout, int32_t producer, ValueId storage) {
  const auto id = static_cast<ValueId>(values.size());
  values.push_back({std::move(layout), false, producer, storage == kNoValue ? id : storage});
  values.back().site = site;
  return id;
}

ValueId Graph::add_input(Layout layout, ValueId storage) {
  return inputs.emplace_back(add_tensor(std::move(layout), -1, storage));
}

ValueId Graph::add_number_input(c10::ScalarType dtype) {
  const ValueId id = add_input(Layout::of_number(dtype));
  values[id].is_number = true;
  return id;
}

void verify(const Graph& graph) {
  std::vector<bool> defined(graph.values.size());
  const auto require_defined = [&](ValueId value) {
    if (value < 0 || value >= std::ssize(defined) || !defined[value]) {
      throw std::logic_error("[verify] %" + std::to_string(value) +
                             " is used before it is defined");
    }
  };
  for (const ValueId input : graph.inputs) defined.at(input) = true;
  for (const auto& [value, constant] : graph.constants) defined.at(value) = true;
  for (int32_t index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (node.arguments.size() != node.op.schema().arguments().size()) {
      throw std::logic_error("[verify] wrong number of arguments for " + node.op.schema().name());
    }
    node.for_each_operand(require_defined);
    for (const ValueId result : node.results) {
      if (result == kNoValue) continue;
      if (graph.values.at(result).producer == index) defined[result] = true;
      require_defined(result);
      require_defined(graph.values[result].storage);
    }
  }
  for (const ValueId output : graph.outputs) require_defined(output);
}

}  // namespace firesteel
