#include "passes/hasten_updates.h"

#include <map>
#include <numeric>

#include "ops/effects.h"
#include "ops/op_info.h"
#include "passes/usage.h"

namespace firesteel {
namespace {

// Sets of storages.
class Clusters {
 public:
  explicit Clusters(size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }
  ValueId of(ValueId storage) {
    while (parents_[storage] != storage) storage = parents_[storage] = parents_[parents_[storage]];
    return storage;
  }
  void join(ValueId a, ValueId b) { parents_[of(a)] = of(b); }

 private:
  std::vector<ValueId> parents_;
};

// Nothing can tell when such a node runs, but through memory.
bool can_move(const Graph& graph, const Node& node) {
  const Effects effects = effects_of(graph, node);
  return !node.taped && !effects.may_raise && !effects.draws_random &&
         !op_info(node.op).fills_cache;
}

}  // namespace

Graph hasten_updates(Graph graph, std::span<const ValueId> gradients, size_t start) {
  const size_t count = graph.values.size();
  size_t end = start;
  while (end < graph.nodes.size() && can_move(graph, graph.nodes[end])) ++end;

  // A cluster has all that the nodes from `start` to `end` make or write, as far as it is linked.
  std::vector<bool> links(count);
  for (const ValueId gradient : gradients) links[gradient] = true;
  for (size_t index = start; index < end; ++index) {
    const Node& node = graph.nodes[index];
    for (const ValueId value : effects_of(graph, node).writes) links[graph.storage(value)] = true;
    for (const ValueId value : node.results) {
      if (value != kNoValue) links[graph.storage(value)] = true;
    }
  }
  Clusters clusters(count);
  std::vector<ValueId> storage_of_node(graph.nodes.size(), kNoValue);
  for (size_t index = start; index < end; ++index) {
    ValueId& own = storage_of_node[index];
    const auto meet = [&](ValueId value) {
      if (value == kNoValue || !links[graph.storage(value)]) return;
      if (own != kNoValue) clusters.join(own, graph.storage(value));
      own = graph.storage(value);
    };
    graph.nodes[index].for_each_operand(meet);
    std::ranges::for_each(graph.nodes[index].results, meet);
  }

  // From a cluster to the node that it has to follow.
  std::map<ValueId, int32_t> places;
  const Usage usage(graph);
  for (const ValueId gradient : gradients) {
    const Layout& layout = graph.layout(gradient);
    if (!usage.reachable[gradient] && layout.numel() * layout.item_bytes() >= kFewestBytesToHasten)
      places[clusters.of(gradient)] = 0;
  }
  if (places.empty()) return graph;
  std::vector<int32_t> last_use(count, -1);
  for (int32_t index = 0; std::cmp_less(index, start); ++index) {
    const auto use = [&](ValueId value) {
      if (value != kNoValue) last_use[graph.storage(value)] = index;
    };
    graph.nodes[index].for_each_operand(use);
    std::ranges::for_each(graph.nodes[index].results, use);
  }
  const auto place_of = [&](size_t index) {
    const ValueId storage = storage_of_node[index];
    return storage == kNoValue ? places.end() : places.find(clusters.of(storage));
  };
  for (size_t index = start; index < end; ++index) {
    const auto place = place_of(index);
    if (place == places.end()) continue;
    graph.nodes[index].for_each_operand([&](ValueId value) {
      place->second = std::max(place->second, last_use[graph.storage(value)]);
    });
  }

  std::vector<std::pair<int32_t, Node>> ordered;
  ordered.reserve(graph.nodes.size());
  for (Node& node : std::exchange(graph.nodes, {})) {
    const auto place = place_of(ordered.size());
    ordered.emplace_back(place == places.end() ? ordered.size() : place->second, std::move(node));
  }
  std::ranges::stable_sort(ordered, {}, &std::pair<int32_t, Node>::first);
  for (auto& [place, node] : ordered) graph.append(std::move(node));
  return graph;
}

}  // namespace firesteel
