#include "plan/plan_memory.h"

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
std::vector<ValueId> values_held(const Plan& plan, const KernelChoice& choice,
                                 const PlanStep& step) {
  std::vector<ValueId> held;
  const auto hold = [&](ValueId value) {
    if (value != kNoValue) held.push_back(value);
  };
  if (const Node* node = plan.dispatched_by(step)) {
    node->for_each_operand(hold);
    std::ranges::for_each(node->results, hold);
    return held;
  }
  for (const ValueId value : std::get<KernelLaunch>(step.work).values) hold(choice.base[value]);
  return held;
}

int32_t arena_on(c10::Device device, Plan& plan) {
  const auto* found = std::ranges::find(plan.arenas, device, &Arena::device);
  if (found == plan.arenas.end()) found = &plan.arenas.emplace_back(Arena{device});
  return static_cast<int32_t>(found - plan.arenas.begin());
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
    for (const ValueId value : held.emplace_back(values_held(plan, choice, step))) {
      last_step[value] = held.size() - 1;
    }
  }
  for (const ValueId output : graph.outputs) last_step[output] = SIZE_MAX;

  std::map<int32_t, ArenaLayout> arenas;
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
      if (choice.needs_tensor[value] || !target_for(layout.device)->wants_arena(graph)) {
        plan.places[value].slot = plan.slots[value] = plan.slot_count++;
        if (!dispatched ||
            std::holds_alternative<Blank>(choice.by_node[graph.values[value].producer]))
          step.allocate.push_back(value);
      } else {
        Place& place = plan.places[value];
        place.arena = arena_on(layout.device, plan);
        place.byte_offset = arenas[place.arena].allocate(layout.numel() * layout.item_bytes());
      }
    }
    for (const ValueId value : held[index]) {
      if (last_step[value] != index) continue;
      last_step[value] = SIZE_MAX;
      if (plan.slots[value] >= 0) {
        step.release.push_back(plan.slots[value]);
      } else {
        arenas[plan.places[value].arena].free(plan.places[value].byte_offset);
      }
    }
  }
  for (const auto& [index, arena] : arenas) plan.arenas[index].bytes = arena.size();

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
