#include "cuda/stretches.h"

#include <unordered_set>

#include "cuda/kernel.h"
#include "cuda/tuning.h"
#include "passes/usage.h"

namespace firesteel::cuda {
namespace {

// Of the ops that may raise on their data, these leave that to an assertion on the device. Others
// read the data on the host, which a capture does not allow.
constexpr std::string_view kAssertOnDevice[] = {"cross_entropy_loss",
                                                "embedding",
                                                "embedding_dense_backward",
                                                "gather",
                                                "index",
                                                "index_add",
                                                "index_copy",
                                                "index_copy_",
                                                "index_select",
                                                "nll_loss",
                                                "nll_loss_backward",
                                                "nll_loss_forward",
                                                "nll_loss_nd",
                                                "scatter_add"};

// These take a number out of a tensor on the host.
bool reads_number(const Graph& graph, const Node& node) {
  const Argument* value = find_argument(node, "value");
  return value != nullptr && graph.layout(*value) != nullptr &&
         name_of(node).starts_with("masked_fill");
}

enum class Role : uint8_t {
  Outside,
  Work,
  View,
  Cast,  // It may come from autocast's cache, and so runs ahead of the graph.
  Join,
  Mark,
};

class Finder {
 public:
  Finder(const Plan& plan, const Target& target)
      : plan_(plan), graph_(plan.graph), target_(target) {
    for (ValueId value = 0; value < std::ssize(plan.slots); ++value) {
      if (plan.slots[value] >= 0) in_slot_[plan.slots[value]] = value;
    }
    for (const PlanStep& step : plan.steps) roles_.push_back(role_of(step));
    // A growing cache touches a few steps, and the rest are the same at every size.
    std::vector<size_t> resized;
    for (size_t i = 0; i < roles_.size(); ++i) {
      const auto is_resized = [&](ValueId value) { return graph_.values[value].is_resized; };
      if (roles_[i] == Role::Work && std::ranges::any_of(tensors_of(plan.steps[i]), is_resized))
        resized.push_back(i);
    }
    if (2 * std::ssize(resized) < std::ranges::count(roles_, Role::Work)) {
      for (const size_t i : resized) roles_[i] = Role::Outside;
    }
  }

  std::vector<Stretch> run() {
    std::vector<Stretch> found;
    for (size_t begin = 0; begin < roles_.size();) {
      std::optional<c10::Device> device;
      size_t end = begin;
      for (; end < roles_.size() && roles_[end] != Role::Outside; ++end) {
        if (roles_[end] != Role::Work) continue;
        const c10::Device own = graph_.layout(tensors_of(plan_.steps[end])[0]).device;
        if (device.value_or(own) != own) break;
        device = own;
      }
      if (device) {
        Stretch stretch = {*device, begin, end};
        sort_steps(stretch);
        if (pays(stretch)) found.push_back(std::move(stretch));
      }
      begin = std::max(end, begin + 1);
    }
    return found;
  }

 private:
  // The values whose tensors it needs or gives.
  [[nodiscard]] Values tensors_of(const PlanStep& step) const {
    Values values;
    if (const Node* node = plan_.dispatched_by(step)) {
      const auto add = [&](ValueId value) {
        if (value != kNoValue && !graph_.values[value].is_number) values.push_back(value);
      };
      node->for_each_operand(add);
      std::ranges::for_each(node->results, add);
      return values;
    }
    for (const ValueId value : std::get<KernelLaunch>(step.work).values) {
      const int32_t slot = plan_.places[value].slot;
      values.push_back(slot < 0 ? value : in_slot_[slot]);
    }
    return values;
  }

  [[nodiscard]] bool can_capture(const Node& node) const {
    const OpInfo& info = op_info(node.op);
    const bool is_known =
        info.op_class == OpClass::Checked
            ? std::ranges::find(kAssertOnDevice, name_of(node)) != std::end(kAssertOnDevice)
            : info.op_class != OpClass::Unknown && !reads_number(graph_, node) &&
                  (info.raises_if == nullptr || !info.raises_if(graph_, node));
    // A number would be captured with the value that it has now.
    bool is_constant = std::ranges::none_of(
        node.arguments, [](const Argument& argument) { return argument.constant.isGenerator(); });
    node.for_each_operand([&](ValueId value) { is_constant &= !graph_.values[value].is_number; });
    const bool gives_own_memory = std::ranges::all_of(node.results, [&](ValueId result) {
      return result == kNoValue || node.op.schema().is_mutable() ||
             (graph_.storage(result) == result && graph_.layout(result).offset == 0);
    });
    // Whether the operands of a write overlap is not guarded, and torch checks it on the host.
    const bool overlaps = std::ranges::any_of(
        effects_of(graph_, node).writes,
        [&](ValueId written) { return overlaps_another_operand(graph_, node, written); });
    return is_known && is_constant && gives_own_memory && !overlaps && !node.taped &&
           !info.fills_cache;
  }

  [[nodiscard]] Role role_of(const PlanStep& step) const {
    const Node* node = plan_.dispatched_by(step);
    if (node != nullptr && node->region) return Role::Join;
    if (node != nullptr && is_exit_mark(*node)) return Role::Mark;
    if (node != nullptr && node->op == cached_cast_op())
      return usage_.last_write[graph_.storage(node->arguments[0].value())] < 0 ? Role::Cast
                                                                               : Role::Outside;
    const Values values = tensors_of(step);
    const bool is_on_device = !values.empty() && std::ranges::all_of(values, [&](ValueId value) {
      const Layout& layout = graph_.layout(value);
      return layout.is_readable() && layout.device == graph_.layout(values[0]).device &&
             target_for(layout.device) == &target_;
    });
    if (!is_on_device) return Role::Outside;
    if (node == nullptr) {
      return LoopKernel::of(step)->takes_numbers() ? Role::Outside : Role::Work;
    }
    if (is_view(graph_, *node)) return Role::View;
    return can_capture(*node) ? Role::Work : Role::Outside;
  }

  // The tensors that come into being at the step.
  [[nodiscard]] Values made_by(const PlanStep& step) const {
    Values made(step.allocate.begin(), step.allocate.end());
    if (const Node* node = plan_.dispatched_by(step)) {
      for (const ValueId result : node->results) {
        if (result != kNoValue && graph_.values[result].producer == node - graph_.nodes.data())
          made.push_back(result);
      }
    }
    return made;
  }

  void sort_steps(Stretch& stretch) const {
    std::unordered_set<int32_t> released;
    for (size_t i = stretch.begin; i < stretch.end; ++i)
      released.insert(plan_.steps[i].release.begin(), plan_.steps[i].release.end());
    std::unordered_set<ValueId> for_host, for_graph;
    const auto leaves = [&](ValueId v) {
      return for_host.contains(v) || !released.contains(plan_.slots[v]);
    };
    bool has_mark = false;
    for (size_t i = stretch.end; i-- > stretch.begin;) {
      const PlanStep& step = plan_.steps[i];
      const Role role = roles_[i];
      const Values made = made_by(step), tensors = tensors_of(step);
      if (role == Role::Cast) stretch.before.push_back(i);
      // No op of a graph can fail on the host, so only the last mark tells anything.
      if (role == Role::Join || (role == Role::Mark && !std::exchange(has_mark, true)) ||
          (role == Role::View && std::ranges::any_of(made, leaves))) {
        stretch.after.push_back(i);
        for_host.insert(tensors.begin(), tensors.end());
      }
      const auto is_wanted = [&](ValueId value) { return for_graph.contains(value); };
      if (role == Role::Work || (role == Role::View && (!step.allocate.empty() ||
                                                        std::ranges::any_of(made, is_wanted)))) {
        stretch.captured.push_back(i);
        for_graph.insert(tensors.begin(), tensors.end());
      }
    }
    for (std::vector<size_t>* steps : {&stretch.before, &stretch.captured, &stretch.after})
      std::ranges::reverse(*steps);

    std::unordered_set<ValueId> known;
    for (const size_t i : stretch.captured) {
      for (const ValueId value : made_by(plan_.steps[i])) {
        known.insert(value);
        if (graph_.storage(value) == value && leaves(value))
          stretch.outputs.push_back({value, !usage_.reachable[value] && !usage_.opaque[value]});
      }
      for (const ValueId value : tensors_of(plan_.steps[i])) {
        if (known.insert(value).second) stretch.inputs.push_back({value});
      }
    }
    for (const size_t i : stretch.captured) note_writes(plan_.steps[i], stretch);
  }

  void note_writes(const PlanStep& step, Stretch& stretch) const {
    const auto note = [&](ValueId written, bool gets_new_version) {
      for (Stretch::Input& input : stretch.inputs) {
        if (graph_.storage(input.value) != graph_.storage(written)) continue;
        input.is_written = true;
        input.gets_new_version |= gets_new_version;
      }
    };
    for (const ValueId value : step.modified) note(value, true);
    if (const Node* node = plan_.dispatched_by(step)) {
      for (const ValueId value : effects_of(graph_, *node).writes)
        note(value, node->op.schema().is_mutable());
    } else {
      for (const ValueId value : LoopKernel::of(step)->written()) note(value, false);
    }
  }

  [[nodiscard]] bool pays(const Stretch& stretch) const {
    const int64_t launches =
        std::ranges::count_if(stretch.captured, [&](size_t i) { return roles_[i] == Role::Work; });
    int64_t copied = 0;
    for (const auto [value, is_lent] : stretch.outputs)
      copied += is_lent ? 0 : graph_.layout(value).span() * graph_.layout(value).item_bytes();
    return launches >= kFewestLaunchesInGraph && copied <= launches * kCopiedBytesPerLaunch;
  }

  const Plan& plan_;
  const Graph& graph_;
  const Target& target_;
  Usage usage_{graph_};
  std::vector<ValueId> in_slot_ = std::vector<ValueId>(plan_.slot_count);
  std::vector<Role> roles_;  // By step.
};

}  // namespace

std::vector<Stretch> find_stretches(const Plan& plan, const Target& target) {
  return Finder(plan, target).run();
}

std::string fingerprint_of(const Plan& plan, const Stretch& stretch) {
  const Graph& graph = plan.graph;
  std::string text = graph.name;
  const auto add = [&](ValueId value) {
    const Layout& layout = graph.layout(value);
    text += c10::str(" %", value, c10::IntArrayRef(layout.sizes), c10::IntArrayRef(layout.strides),
                     layout.offset);
  };
  for (const Stretch::Input& input : stretch.inputs) add(input.value);
  for (const Stretch::Output& output : stretch.outputs) add(output.value);
  for (const size_t i : stretch.captured) {
    if (const Node* node = plan.dispatched_by(plan.steps[i])) {
      text += to_string(graph, *node);
      continue;
    }
    const auto& launch = std::get<KernelLaunch>(plan.steps[i].work);
    text += LoopKernel::of(plan.steps[i])->fingerprint();
    std::ranges::for_each(launch.values, add);
  }
  return text;
}

}  // namespace firesteel::cuda
