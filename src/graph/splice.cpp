#include "graph/splice.h"

namespace firesteel {

std::vector<ValueId> splice(Graph& graph, const Graph& part, std::span<const ValueId> inputs,
                            bool shares_sites) {
  std::vector<ValueId> twin(part.values.size(), kNoValue);
  for (size_t i = 0; i < inputs.size(); ++i) twin[part.inputs[i]] = inputs[i];
  for (const Node& original : part.nodes) {
    Node node = original;
    for (Argument& argument : node.arguments) {
      for (ValueId& value : argument.values) value = value == kNoValue ? value : twin[value];
    }
    for (ValueId& result : node.results) {
      if (result == kNoValue) continue;
      if (twin[result] == kNoValue) {
        GraphValue value = part.values[result];
        twin[result] = static_cast<ValueId>(graph.values.size());
        ValueId base = value.storage;
        original.for_each_operand([&](ValueId operand) {
          if (part.storage(operand) == value.storage) base = operand;
        });
        // A view lies as far from its base as it did.
        if (base != result)
          value.layout.offset += graph.layout(twin[base]).offset - part.layout(base).offset;
        value.storage = base == result ? twin[result] : graph.storage(twin[base]);
        if (!shares_sites) value.site = graph.site;
        graph.values.push_back(std::move(value));
      }
      result = twin[result];
    }
    graph.append(std::move(node));
  }
  std::vector<ValueId> outputs;
  outputs.reserve(part.outputs.size());
  for (const ValueId output : part.outputs) outputs.push_back(twin[output]);
  return outputs;
}

}  // namespace firesteel
