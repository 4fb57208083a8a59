// Fusion is scheduling. A node with a loop form cannot raise and draws nothing, so when it runs can
// be told only through memory. It therefore waits in an open group, and later nodes over the same
// domain join it there. The group closes, and becomes a step, as late as it can: when another step
// needs a value of it, or is about to write what it reads. This is one pass with no search and no
// cost model, which is why planning takes microseconds for each node.
//
// What a group has to store is known only at the end, when all its readers are. A value that no
// other step reads never reaches memory, and a group that has nothing to store never runs.
//
// What must stay true:
// - No open group depends on another, so they close in any order. A node that reads from two merges
//   them, or closes them.
// - Two nodes share a group only if they meet in memory at equal positions. A view of the same
//   storage, or a sum, closes the group first.
// - Dispatched nodes keep their order, and every write before an exit mark is done at that mark. An
//   op without a row may touch anything, and closes every group.
#include "plan/fuse.h"

#include <list>

#include "autodiff/region.h"
#include "ops/effects.h"
#include "passes/hasten_updates.h"
#include "plan/batch.h"

namespace firesteel {
namespace {

// These bound the time that grouping takes, and the memory that waiting groups keep alive.
constexpr size_t kMostEntries = 512;
constexpr size_t kMostOpenGroups = 8;

// By the alternative of Work.
constexpr const char* kKinds[] = {"loop",        "product", "attention",
                                  "convolution", "rows",    "resampling"};
static_assert(std::size(kKinds) == std::variant_size_v<Work>);

KernelLaunch launch_of(const Graph& graph, const Target& target, Work work) {
  const char* kind = kKinds[work.index()];
  Values values = std::visit([](const auto& each) { return values_of(each); }, work);
  return {kind, target.build(graph, std::move(work)), std::move(values)};
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, const KernelChoice& choice) : graph_(graph), choice_(choice) {}

  void run(Plan& plan) {
    for (int32_t index = 0; index < std::ssize(graph_.nodes); ++index) {
      const auto& chosen = choice_.by_node[index];
      if (const auto* kernel = std::get_if<ByKernel>(&chosen)) {
        std::visit([&](const auto& form) { add(*kernel, form); }, kernel->form);
      } else if (std::holds_alternative<ByDispatcher>(chosen)) {
        if (can_wait(graph_.nodes[index])) {
          waiting_.push_back(index);
          continue;
        }
        add_waiting();
        add_dispatched(index);
      }
    }
    add_waiting();
    while (!open_.empty()) close(open_.begin());
    build_loops();
    find_steps_that_only_feed_results();
    for (size_t position = 0; position < steps_.size(); ++position) {
      if (nodes_[position].empty()) continue;
      std::ranges::sort(nodes_[position]);
      for (const int32_t index : nodes_[position]) {
        const Node& node = graph_.nodes[index];
        const bool is_dispatched = std::holds_alternative<DispatchedNode>(steps_[position].work);
        if (!node.region && !is_exit_mark(node) && !is_view(graph_, node))
          ++(is_dispatched ? plan.dispatched_ops : plan.fused_ops);
        plan.notes->ops.push_back({&node.op.schema().name(),
                                   node.results.empty() ? kNoValue : node.results[0],
                                   static_cast<int32_t>(plan.steps.size())});
      }
      steps_[position].reads_sum = reads_sum(position);
      plan.steps.push_back(std::move(steps_[position]));
    }
  }

 private:
  using OpenGroup = std::list<Group>::iterator;
  // How a group and a later node meet in memory: only at equal positions, or anyhow.
  enum class Contact : uint8_t { None, SameValue, Overlap };

  [[nodiscard]] Contact contact(const Group& group, ValueId value, bool writes) const {
    Contact found = Contact::None;
    const auto meet = [&](ValueId other) {
      if (graph_.values[other].storage != graph_.values[value].storage) return;
      found = std::max(found, other == value ? Contact::SameValue : Contact::Overlap);
    };
    for (const Group::Definition& definition : group.definitions) {
      meet(definition.value);
      if (definition.value == value && !definition.reshaped.empty()) found = Contact::Overlap;
    }
    if (!writes) return found;
    std::ranges::for_each(group.loads, meet);
    for (const ValueId table : group.tables) {
      if (graph_.storage(table) == graph_.storage(value)) found = Contact::Overlap;
    }
    return found;
  }

  OpenGroup close(OpenGroup group) {
    nodes_.push_back(group->nodes);
    closed_.emplace_back(steps_.size(), std::move(*group));
    steps_.emplace_back();
    return open_.erase(group);
  }

  // Such as an optimizer's. While it waits, so does the gradient that it uses up.
  [[nodiscard]] bool is_large_update(const Group& group) const {
    return std::ranges::any_of(group.definitions, [&](const Group::Definition& definition) {
      const Layout& layout = graph_.layout(definition.value);
      return !definition.fresh && graph_.is_external(definition.value) &&
             layout.numel() * layout.item_bytes() >= kFewestBytesToHasten;
    });
  }

  // Any form but a loop's. It writes only new values.
  template <typename SomeForm>
  void add(const ByKernel& kernel, const SomeForm& form) {
    for (auto group = open_.begin(); group != open_.end();)
      group = is_large_update(*group) ? close(group) : std::next(group);
    KernelLaunch launch = launch_of(graph_, *kernel.target, form);
    for (const ValueId value : launch.values) {
      for (auto group = open_.begin(); group != open_.end();)
        group = contact(*group, value, false) != Contact::None ? close(group) : std::next(group);
      is_read_[choice_.base[value]] = true;
    }
    steps_.push_back({std::move(launch)});
    nodes_.emplace_back(kernel.nodes.begin(), kernel.nodes.end());
  }

  void add(const ByKernel& kernel, const LoopForm& form) {
    group_for(graph_.nodes[kernel.nodes[0]], form).add(graph_, kernel.nodes[0], form);
  }

  [[nodiscard]] bool reads_sum(size_t position) const {
    if (summed_at_.empty()) return false;
    bool reads = false;
    const auto meet = [&](ValueId value) {
      const auto sum = summed_at_.find(choice_.base[value]);
      reads |= sum != summed_at_.end() && sum->second != position;
    };
    if (const auto* launch = std::get_if<KernelLaunch>(&steps_[position].work)) {
      std::ranges::for_each(launch->values, meet);
    } else if (const Node& node = graph_.nodes[nodes_[position][0]]; !is_view(graph_, node)) {
      node.for_each_operand(meet);
    }
    return reads;
  }

  void find_steps_that_only_feed_results() {
    std::vector<bool> is_needed(graph_.values.size());
    const auto need = [&](ValueId value) { is_needed[graph_.storage(value)] = true; };
    for (const Node& node : graph_.nodes) {
      if (node.region) std::ranges::for_each(node.region->saved, need);
    }
    const auto gives_what_is_needed = [&](int32_t index) {
      return std::ranges::any_of(graph_.nodes[index].results, [&](ValueId value) {
        return value != kNoValue && (is_needed[graph_.storage(value)] || graph_.is_external(value));
      });
    };
    for (size_t position = steps_.size(); position-- > 0;) {
      if (nodes_[position].empty()) continue;
      if (const auto* launch = std::get_if<KernelLaunch>(&steps_[position].work)) {
        steps_[position].only_feeds_results =
            std::ranges::none_of(nodes_[position], gives_what_is_needed);
        if (!steps_[position].only_feeds_results) std::ranges::for_each(launch->values, need);
      } else if (const Node& node = graph_.nodes[nodes_[position][0]];
                 !node.region && !is_view(graph_, node)) {
        node.for_each_operand(need);
      }
    }
  }

  // These need tensors and none of their data, so loops can go on past them. A view with a history
  // notes the version of its base.
  [[nodiscard]] bool can_wait(const Node& node) const {
    const auto has_history = [&](ValueId value) { return graph_.values[value].requires_grad; };
    return node.region ||
           (is_view(graph_, node) && std::ranges::none_of(node.results, has_history));
  }

  void add_waiting() {
    for (const int32_t index : std::exchange(waiting_, {})) add_dispatched(index);
  }

  void add_dispatched(int32_t index) {
    const Node& node = graph_.nodes[index];
    const Effects effects = effects_of(graph_, node);
    // An unknown op may write anything.
    const bool barrier = op_info(node.op).op_class == OpClass::Unknown;
    for (auto group = open_.begin(); group != open_.end();) {
      // Every write before an exit has to show if that is taken.
      bool needed =
          barrier || (is_exit_mark(node) &&
                      !std::ranges::all_of(group->definitions, &Group::Definition::fresh));
      node.for_each_operand([&](ValueId value) {
        const bool writes = std::ranges::find(effects.writes, value) != effects.writes.end();
        needed = needed || contact(*group, value, writes) != Contact::None;
      });
      group = needed ? close(group) : std::next(group);
    }
    const bool reads = !is_view(graph_, node);
    node.for_each_operand(
        [&](ValueId value) { (reads ? is_read_ : is_held_)[choice_.base[value]] = true; });
    steps_.push_back({DispatchedNode{index}});
    nodes_.push_back({index});
  }

  static bool is_column_of(const c10::DimVector& sizes, const Group& group) {
    const c10::IntArrayRef domain = group.domain;
    return group.needs_rows && sizes.size() == domain.size() && sizes.back() == 1 &&
           std::equal(sizes.begin(), sizes.end() - 1, domain.begin());
  }

  [[nodiscard]] bool shares_load(const Group& group, const LoopForm& form) const {
    if (group.domain != form.domain || group.entries.size() >= kMostEntries) return false;
    bool shares = false;
    form.formula.for_each_value([&](ValueId value) {
      shares = shares || (graph_.layout(value).sizes == form.domain &&
                          std::ranges::find(group.loads, value) != group.loads.end());
    });
    return shares;
  }

  // Closes the groups that the node cannot run beside, and merges those that it can run in.
  Group& group_for(const Node& node, const LoopForm& form) {
    const bool in_place = node.op.schema().is_mutable();
    auto home = open_.end();
    for (auto group = open_.begin(); group != open_.end();) {
      Contact found = in_place ? contact(*group, node.results[0], true) : Contact::None;
      form.formula.for_each_value(
          [&](ValueId value) { found = std::max(found, contact(*group, value, false)); });
      form.formula.for_each(Term::Kind::Table, [&](ValueId table) {
        if (contact(*group, table, false) != Contact::None) found = Contact::Overlap;
      });
      const bool has_home = home != open_.end();
      const bool fits =
          group->precision == form.precision &&
          (group->domain == form.domain ||
           (!in_place && !form.sum_factor && is_column_of(form.domain, *group))) &&
          (!has_home || home->domain == group->domain) &&
          group->entries.size() + (has_home ? home->entries.size() : 0) < kMostEntries;
      if (found == Contact::None) {
        ++group;
      } else if (found == Contact::Overlap || !fits) {
        group = close(group);
      } else if (has_home) {
        home->merge(std::move(*group));
        group = open_.erase(group);
      } else {
        home = group++;
      }
    }
    // Sharing a loop with other readers of an operand saves a pass over it.
    if (home == open_.end()) {
      home = std::ranges::find_if(open_, [&](const Group& group) {
        return group.precision == form.precision && shares_load(group, form);
      });
    }
    // It has a tensor in common with that group, and so the device.
    if (home != open_.end()) return *home;
    if (open_.size() == kMostOpenGroups) close(open_.begin());
    return open_.emplace_back(
        Group{graph_.layout(node.results[0]).device, form.precision, form.domain});
  }

  // Only now is it known which values anything outside their group reads.
  void build_loops() {
    for (const auto& [position, group] : closed_) {
      for (const auto* list : {&group.loads, &group.tables}) {
        for (const ValueId value : *list) is_read_[choice_.base[value]] = true;
      }
      for (const Group::Definition& definition : group.definitions) {
        if (!definition.fresh) is_read_[choice_.base[definition.value]] = true;
      }
    }
    for (auto& [position, group] : closed_) {
      std::erase_if(group.definitions, [&](const Group::Definition& definition) {
        const ValueId base = choice_.base[definition.value];
        return !is_read_[base] && !is_held_[base];
      });
      for (const Group::Definition& definition : group.definitions) {
        const ValueId base = choice_.base[definition.value];
        if (definition.sum_factor) summed_at_[base] = position;
        const int32_t producer = graph_.values[base].producer;
        const bool fills_blank =
            producer >= 0 && name_of(graph_.nodes[producer]) == "empty_strided";
        if (definition.modified && !fills_blank) steps_[position].modified.push_back(base);
      }
      if (group.definitions.empty()) {
        nodes_[position].clear();
        continue;
      }
      group.prune();
      const Target& target = *target_for(group.device);
      if (target.can_batch(group)) {
        add_to_batch(position, std::move(group));
      } else {
        steps_[position].work = launch_of(graph_, target, std::move(group));
      }
    }
    finish_batch();
  }

  // A group joins the last batch if only views lie between them.
  void add_to_batch(size_t position, Group group) {
    bool is_next = batch_ && batch_->admits(group);
    for (; is_next && batch_end_ < position; ++batch_end_) {
      is_next = std::ranges::all_of(
          nodes_[batch_end_], [&](int32_t node) { return is_view(graph_, graph_.nodes[node]); });
    }
    if (is_next) {
      std::vector<int32_t>& nodes = nodes_[batch_step_];
      nodes.insert(nodes.end(), nodes_[position].begin(), nodes_[position].end());
      nodes_[position].clear();
      steps_[batch_step_].modified.append(steps_[position].modified);
    } else {
      finish_batch();
      batch_.emplace(graph_);
      batch_step_ = position;
    }
    batch_->add(std::move(group));
    batch_end_ = position + 1;
  }

  void finish_batch() {
    if (!batch_) return;
    const std::vector<Group>& groups = batch_->groups();
    KernelLaunch launch = {kKinds[0], target_for(groups[0].device)->build_batch(graph_, groups)};
    for (const Group& group : groups) launch.values.append(values_of(group));
    steps_[batch_step_].work = std::move(launch);
  }

  const Graph& graph_;
  const KernelChoice& choice_;
  // By base: a step reads its memory; or that has to exist for the sake of a tensor.
  std::vector<bool> is_read_ = std::vector<bool>(graph_.values.size());
  std::vector<bool> is_held_ = choice_.needs_tensor;
  std::unordered_map<ValueId, size_t> summed_at_;  // From a base to a step.
  std::vector<int32_t> waiting_;                   // Dispatched nodes.
  std::optional<Batch> batch_;
  size_t batch_step_ = 0, batch_end_ = 0;
  std::list<Group> open_;
  std::vector<std::pair<size_t, Group>> closed_;
  std::vector<PlanStep> steps_;
  std::vector<std::vector<int32_t>> nodes_;  // By step; none for one that is left out.
};

}  // namespace

void fuse(Plan& plan, const KernelChoice& choice) { Scheduler(plan.graph, choice).run(plan); }

}  // namespace firesteel
