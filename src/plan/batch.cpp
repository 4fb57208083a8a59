#include "plan/batch.h"

#include "ops/op_info.h"

namespace firesteel {
namespace {

struct Part {
  ValueId whole;
  int64_t dim, start, end;
};

// As the parts of a concatenation are.
std::optional<Part> part_of(const Graph& graph, ValueId value) {
  const int32_t producer = graph.values[value].producer;
  if (producer < 0) return std::nullopt;
  const Node& node = graph.nodes[producer];
  const bool is_range = name_of(node) == "narrow";
  if ((!is_range && name_of(node) != "select") || !graph.layout(node.arguments[0])->dense())
    return std::nullopt;
  const c10::IValue &dim = node.arguments[1].constant, &start = node.arguments[2].constant;
  if (!dim.isInt() || !start.isInt() || start.toInt() < 0) return std::nullopt;
  return Part{node.arguments[0].value(), dim.toInt(), start.toInt(),
              start.toInt() + (is_range ? node.arguments[3].constant.toInt() : 1)};
}

bool lie_apart(const Graph& graph, ValueId first, ValueId second) {
  const std::optional<Part> a = part_of(graph, first), b = part_of(graph, second);
  return a && b && a->whole == b->whole && a->dim == b->dim &&
         (a->end <= b->start || b->end <= a->start);
}

}  // namespace

bool Batch::admits(const Group& group) const {
  const auto avoids = [&](const auto& used, ValueId value) {
    const auto [first, end] = used.equal_range(graph_.storage(value));
    return std::all_of(first, end,
                       [&](const auto& other) { return lie_apart(graph_, value, other.second); });
  };
  return group.device == groups_.front().device &&
         std::ranges::all_of(values_of(group), [&](ValueId v) { return avoids(written_, v); }) &&
         std::ranges::all_of(group.definitions, [&](const Group::Definition& definition) {
           return avoids(read_, definition.value);
         });
}

void Batch::add(Group group) {
  for (const auto* list : {&group.loads, &group.tables}) {
    for (const ValueId value : *list) read_.emplace(graph_.storage(value), value);
  }
  for (const Group::Definition& definition : group.definitions)
    written_.emplace(graph_.storage(definition.value), definition.value);
  groups_.push_back(std::move(group));
}

}  // namespace firesteel
