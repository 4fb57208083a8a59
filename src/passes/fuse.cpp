// Fused nodes cannot raise, so each may wait in an open group until something needs its memory or
// is about to write what it reads. No open group depends on another, so they close in any order.
#include "passes/fuse.h"

#include <list>

#include "ops/effects.h"
#include "ops/op_info.h"
#include "passes/build_loop.h"
#include "passes/group.h"

namespace firesteel {
namespace {

// These bound the time that grouping takes, and the memory that waiting groups keep alive.
constexpr size_t kMostSteps = 512;
constexpr size_t kMostOpenGroups = 8;

Group::Definition* find_definition(Group& group, ValueId value) {
  const auto found = std::ranges::find(group.definitions, value, &Group::Definition::value);
  return found == group.definitions.end() ? nullptr : &*found;
}

void add_load(Group& group, ValueId value) {
  if (std::ranges::find(group.loads, value) == group.loads.end()) group.loads.push_back(value);
}

void merge(Group& into, Group from) {
  const auto shift = static_cast<int32_t>(into.steps.size());
  for (Group::Step& step : from.steps) {
    for (Term& term : step.form.operands) term.index += term.kind == Term::Kind::Step ? shift : 0;
    into.steps.push_back(step);
  }
  for (Group::Definition& definition : from.definitions) {
    definition.step += shift;
    into.definitions.push_back(std::move(definition));
  }
  for (const ValueId value : from.loads) add_load(into, value);
  into.nodes.insert(into.nodes.end(), from.nodes.begin(), from.nodes.end());
  into.needs_rows |= from.needs_rows;
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, const KernelChoice& choice) : graph_(graph), choice_(choice) {}

  void run(Plan& plan) {
    for (int32_t index = 0; index < std::ssize(graph_.nodes); ++index) {
      const auto& chosen = choice_.by_node[index];
      const Node& node = graph_.nodes[index];
      if (const auto* form = std::get_if<FusedForm>(&chosen)) {
        add_fused(node, *form);
      } else if (const auto* product = std::get_if<ProductForm>(&chosen)) {
        add_kernel({*product}, product->out.value);
      } else if (const auto* attention = std::get_if<AttentionForm>(&chosen)) {
        add_kernel({*attention}, node.results[0]);
      } else if (const auto* convolution = std::get_if<ConvolutionForm>(&chosen)) {
        add_kernel({*convolution}, convolution->written());
      } else if (std::holds_alternative<ByDispatcher>(chosen)) {
        add_dispatched(node, {DispatchedNode{index}});
        nodes_.push_back({index});
      } else {
        TORCH_INTERNAL_ASSERT(std::holds_alternative<FreeView>(chosen) ||
                              std::holds_alternative<Blank>(chosen) ||
                              std::holds_alternative<Absorbed>(chosen));
      }
    }
    while (!open_.empty()) close(open_.begin());
    build_loops();
    for (size_t position = 0; position < steps_.size(); ++position) {
      const auto* loop = std::get_if<FusedLoop>(&steps_[position].work);
      if (loop != nullptr && loop->stores.empty() && loop->sums.empty()) continue;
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
    if (writes) std::ranges::for_each(group.loads, meet);
    return found;
  }

  OpenGroup close(OpenGroup group) {
    nodes_.push_back(std::move(group->nodes));
    closed_.emplace_back(steps_.size(), std::move(*group));
    steps_.emplace_back();
    return open_.erase(group);
  }

  // It writes only new values.
  void add_kernel(PlanStep step, ValueId result) {
    for (const ValueId value : values_of_kernel(step)) {
      for (auto group = open_.begin(); group != open_.end();)
        group = contact(*group, value, false) != Contact::None ? close(group) : std::next(group);
      in_memory_[choice_.base[value]] = true;
    }
    steps_.push_back(std::move(step));
    nodes_.push_back(nodes_giving(result));
  }

  // A kernel's own node, and those that it has absorbed.
  std::vector<int32_t> nodes_giving(ValueId result) {
    std::vector<int32_t> nodes;
    const auto visit = [&](ValueId value) {
      const int32_t index = graph_.values[value].producer;
      if (index < 0 || has_step_[index]) return;
      const auto& chosen = choice_.by_node[index];
      if (nodes.empty() || std::holds_alternative<Absorbed>(chosen) ||
          std::holds_alternative<ProductForm>(chosen)) {
        has_step_[nodes.emplace_back(index)] = true;
      }
    };
    visit(result);
    for (size_t i = 0; i < nodes.size(); ++i) graph_.nodes[nodes[i]].for_each_operand(visit);
    return nodes;
  }

  void add_dispatched(const Node& node, PlanStep step) {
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
    node.for_each_operand([&](ValueId value) { in_memory_[choice_.base[value]] = true; });
    steps_.push_back(std::move(step));
  }

  static bool is_column_of(const c10::DimVector& sizes, const Group& group) {
    const c10::IntArrayRef domain = group.domain;
    return group.needs_rows && sizes.size() == domain.size() && sizes.back() == 1 &&
           std::equal(sizes.begin(), sizes.end() - 1, domain.begin());
  }

  [[nodiscard]] bool shares_load(const Group& group, const FusedForm& form) const {
    const auto is_shared = [&](const Term& term) {
      return term.kind == Term::Kind::Value && graph_.layout(term.index).sizes == form.domain &&
             std::ranges::find(group.loads, term.index) != group.loads.end();
    };
    return group.domain == form.domain && group.wide == form.wide &&
           group.steps.size() < kMostSteps &&
           std::ranges::any_of(
               form.steps,
               [&](const FormStep& step) { return std::ranges::any_of(step.operands, is_shared); });
  }

  // Closes the groups that the node cannot run beside, and merges those that it can run in.
  Group& group_for(const Node& node, const FusedForm& form, bool in_place) {
    auto home = open_.end();
    for (auto group = open_.begin(); group != open_.end();) {
      Contact found = in_place ? contact(*group, node.results[0], true) : Contact::None;
      for (const FormStep& step : form.steps) {
        for (const Term& term : step.operands) {
          if (term.kind == Term::Kind::Value)
            found = std::max(found, contact(*group, term.index, false));
        }
      }
      const bool has_home = home != open_.end();
      const bool fits = group->wide == form.wide &&
                        (group->domain == form.domain ||
                         (!in_place && !form.sum_factor && is_column_of(form.domain, *group))) &&
                        (!has_home || home->domain == group->domain) &&
                        group->steps.size() + (has_home ? home->steps.size() : 0) < kMostSteps;
      if (found == Contact::None) {
        ++group;
      } else if (found == Contact::Overlap || !fits) {
        group = close(group);
      } else if (has_home) {
        merge(*home, std::move(*group));
        group = open_.erase(group);
      } else {
        home = group++;
      }
    }
    // Sharing a loop with other readers of an operand saves a pass over it.
    if (home == open_.end())
      home =
          std::ranges::find_if(open_, [&](const Group& group) { return shares_load(group, form); });
    if (home != open_.end()) return *home;
    if (open_.size() == kMostOpenGroups) close(open_.begin());
    return open_.emplace_back(Group{.domain = form.domain, .wide = form.wide});
  }

  void add_fused(const Node& node, const FusedForm& form) {
    const bool in_place = node.op.schema().is_mutable();
    Group& group = group_for(node, form, in_place);
    group.nodes.push_back(static_cast<int32_t>(&node - graph_.nodes.data()));
    const auto shift = static_cast<int32_t>(group.steps.size());
    for (FormStep step : form.steps) {
      bool only_row_operands = form.needs_rows;
      for (Term& term : step.operands) {
        if (term.kind == Term::Kind::Step) {
          term.index += shift;
        } else if (term.kind == Term::Kind::Value && !graph_.values[term.index].is_number) {
          if (const Group::Definition* definition = find_definition(group, term.index)) {
            term = {Term::Kind::Step, definition->step};
          } else {
            add_load(group, term.index);
            only_row_operands = false;
          }
        }
        if (term.kind == Term::Kind::Step) only_row_operands &= group.steps[term.index].per_row;
      }
      const bool per_row =
          kernels::info(step.kind).reduces || only_row_operands || form.domain != group.domain;
      group.steps.push_back({step, per_row});
    }
    group.needs_rows |= form.needs_rows;

    const auto last = static_cast<int32_t>(group.steps.size() - 1);
    if (Group::Definition* definition = find_definition(group, node.results[0])) {
      definition->step = last;
      definition->modified |= !node.keeps_version;
    } else {
      group.definitions.push_back({node.results[0], last, form.reshaped, !in_place,
                                   in_place && !node.keeps_version, form.sum_factor});
    }
  }

  // Only now is it known which values anything outside their group reads.
  void build_loops() {
    for (const auto& [position, group] : closed_) {
      for (const ValueId value : group.loads) in_memory_[choice_.base[value]] = true;
      for (const Group::Definition& definition : group.definitions) {
        if (!definition.fresh) in_memory_[choice_.base[definition.value]] = true;
      }
    }
    for (auto& [position, group] : closed_) {
      std::erase_if(group.definitions, [&](const Group::Definition& definition) {
        return !in_memory_[choice_.base[definition.value]];
      });
      for (const Group::Definition& definition : group.definitions) {
        const ValueId base = choice_.base[definition.value];
        const int32_t producer = graph_.values[base].producer;
        const bool fills_blank =
            producer >= 0 && name_of(graph_.nodes[producer]) == "empty_strided";
        if (definition.modified && !fills_blank) steps_[position].modified.push_back(base);
      }
      steps_[position].work = build_loop(graph_, std::move(group));
    }
  }

  const Graph& graph_;
  const KernelChoice& choice_;
  std::vector<bool> in_memory_ = choice_.needs_tensor;
  std::list<Group> open_;
  std::vector<std::pair<size_t, Group>> closed_;
  std::vector<PlanStep> steps_;
  std::vector<std::vector<int32_t>> nodes_;  // By step.
  std::vector<bool> has_step_ = std::vector<bool>(graph_.nodes.size());
};

}  // namespace

void fuse(Plan& plan, const KernelChoice& choice) { Scheduler(plan.graph, choice).run(plan); }

}  // namespace firesteel
