#include "passes/plan_memory.h"

#include <map>

namespace firesteel {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kCostOfDispatch = 4096;

// First fit over the blocks in use.
class ArenaLayout {
 public:
  int64_t allocate(int64_t bytes) {
    bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
    int64_t start = 0;
    for (const auto& [offset, size] : blocks_) {
      if (offset - start >= bytes) break;
      start = offset + size;
    }
    blocks_[start] = bytes;
    size_ = std::max(size_, start + bytes);
    return start;
  }
  void free(int64_t offset) { blocks_.erase(offset); }
  [[nodiscard]] int64_t size() const { return size_; }

 private:
  std::map<int64_t, int64_t> blocks_;
  int64_t size_ = 0;
};

// The tensor objects that a dispatched step uses, or the bases whose memory a kernel uses.
std::vector<ValueId> values_held(const Graph& graph, const KernelChoice& choice,
                                 const PlanStep& step) {
  std::vector<ValueId> held;
  const auto hold = [&](ValueId value) {
    if (value != kNoValue) held.push_back(value);
  };
  if (const auto* dispatched = std::get_if<DispatchedNode>(&step.work)) {
    const Node& node = graph.nodes[dispatched->node];
    node.for_each_operand(hold);
    std::ranges::for_each(node.results, hold);
    return held;
  }
  for (const ValueId value : values_of_kernel(step)) hold(choice.base[value]);
  return held;
}

}  // namespace

void plan_memory(Plan& plan, const KernelChoice& choice) {
  const Graph& graph = plan.graph;
  plan.slots.assign(graph.values.size(), -1);
  plan.places.resize(graph.values.size());
  std::vector<bool> placed(graph.values.size());
  for (const ValueId input : graph.inputs) {
    plan.places[input].slot = plan.slots[input] = plan.slot_count++;
    placed[input] = true;
  }

  for (const auto& [value, constant] : graph.constants) {
    plan.places[value].slot = plan.slots[value] = plan.slot_count++;
    placed[value] = true;
  }

  std::vector<std::vector<ValueId>> held;
  std::vector<size_t> last_step(graph.values.size());
  for (const PlanStep& step : plan.steps) {
    for (const ValueId value : held.emplace_back(values_held(graph, choice, step))) {
      last_step[value] = held.size() - 1;
    }
  }
  for (const ValueId output : graph.outputs) last_step[output] = SIZE_MAX;

  ArenaLayout arena;
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    PlanStep& step = plan.steps[index];
    const bool dispatched = std::holds_alternative<DispatchedNode>(step.work);
    plan.dispatches |= dispatched;
    plan.cost += dispatched ? kCostOfDispatch : 0;
    for (const ValueId value : held[index]) {
      const Layout& layout = graph.layout(value);
      plan.cost += layout.numel();
      if (placed[value]) continue;
      placed[value] = true;
      if (choice.needs_tensor[value]) {
        plan.places[value].slot = plan.slots[value] = plan.slot_count++;
        if (!dispatched ||
            std::holds_alternative<Blank>(choice.by_node[graph.values[value].producer]))
          step.allocate.push_back(value);
      } else {
        plan.places[value].byte_offset = arena.allocate(layout.numel() * layout.item_bytes());
      }
    }
    for (const ValueId value : held[index]) {
      if (last_step[value] != index) continue;
      last_step[value] = SIZE_MAX;
      if (plan.slots[value] >= 0) {
        step.release.push_back(plan.slots[value]);
      } else {
        arena.free(plan.places[value].byte_offset);
      }
    }
  }
  plan.arena_bytes = arena.size();

  for (ValueId value = 0; value < std::ssize(graph.values); ++value) {
    const ValueId base = choice.base[value];
    if (base == value) continue;
    const Layout &view = graph.layout(value), &whole = graph.layout(base);
    plan.places[value] = plan.places[base];
    plan.places[value].byte_offset +=
        view.offset * view.item_bytes() - whole.offset * whole.item_bytes();
  }
}

}  // namespace firesteel
