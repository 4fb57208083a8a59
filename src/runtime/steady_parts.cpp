#include "runtime/steady_parts.h"

#include <unordered_map>

#include "graph/call_out.h"
#include "passes/usage.h"
#include "runtime/executor.h"

namespace firesteel {
namespace {

// A call costs as much as planning a few nodes, and its results are tensors.
constexpr size_t kFewestNodesInPart = 12, kFewestNodesInGraph = 200;

constexpr const char* kCall = "firesteel::outlined";

class PartPlan final : public CallOut {
 public:
  explicit PartPlan(Graph graph) : plan_(make_plan(std::move(graph))) {}

  std::vector<at::Tensor> run(at::TensorList tensors) override {
    c10::SmallVector<PlanInput, 16> inputs;
    for (const at::Tensor& tensor : tensors) inputs.push_back({&tensor, {}});
    std::vector<at::Tensor> outputs(plan_.graph.outputs.size());
    run_plan(plan_, inputs, outputs);
    return outputs;
  }
  [[nodiscard]] std::string name() const override { return "steady part"; }

 private:
  Plan plan_;
};

size_t facts_of(const Graph& graph, const Freedoms::Variable& variable) {
  return variable.input == kNoValue ? 1 : 2 * graph.layout(variable.input).sizes.size();
}

// By node: whether an operand has another layout, or a number another value.
std::vector<bool> moved_nodes(const Freedoms& freedoms, const SteadyParts::Sized& a,
                              const SteadyParts::Sized& b) {
  std::vector<bool> moved(b.graph.nodes.size());
  size_t fact = 0;
  for (const Freedoms::Variable& variable : freedoms.variables) {
    if (variable.input == kNoValue && a.facts[fact] != b.facts[fact]) moved[variable.node] = true;
    fact += facts_of(b.graph, variable);
  }
  for (size_t index = 0; index < moved.size(); ++index) {
    b.graph.nodes[index].for_each_operand([&](ValueId value) {
      if (a.graph.layout(value) != b.graph.layout(value)) moved[index] = true;
    });
  }
  return moved;
}

// A part shows nothing but its results, and shares no memory that is written outside it.
bool can_join_part(const Graph& graph, const Usage& usage, size_t index, size_t begin) {
  const Node& node = graph.nodes[index];
  const Effects effects = effects_of(graph, node);
  bool can = op_info(node.op).op_class != OpClass::Unknown && !effects.irreversible;
  node.for_each_operand([&](ValueId value) {
    const ValueId storage = graph.storage(value);
    can &= !graph.values[value].is_number && graph.layout(value).is_readable() &&
           !usage.opaque[storage] &&
           (usage.last_write[storage] < 0 ||
            std::cmp_greater_equal(graph.values[storage].producer, begin));
  });
  return can;
}

Node call_for(const Graph& whole, const Usage& usage, size_t begin, size_t end) {
  Graph part = {.name = whole.name,
                .origin = whole.origin,
                .frozen_weights = whole.frozen_weights,
                .acceleration = whole.acceleration};
  Node call = {.op = find_op(kCall), .arguments = {{Argument::Kind::TensorList}}};
  std::unordered_map<ValueId, ValueId> own, own_storage;
  const auto add = [&](ValueId value, int32_t producer) {
    const auto id = static_cast<ValueId>(part.values.size());
    GraphValue& added = part.values.emplace_back(whole.values[value]);
    added.producer = producer;
    added.storage = own_storage.try_emplace(added.storage, id).first->second;
    return own[value] = id;
  };
  const auto give = [&](ValueId value) {
    if (std::cmp_less(whole.values[value].producer, begin) ||
        std::ranges::count(call.results, value) > 0)
      return;
    call.results.push_back(value);
    part.outputs.push_back(own.at(value));
  };
  for (size_t index = begin; index < end; ++index) {
    Node node = whole.nodes[index];
    for (Argument& argument : node.arguments) {
      for (ValueId& value : argument.values) {
        if (value == kNoValue) continue;
        if (!own.contains(value)) {
          call.arguments[0].values.push_back(value);
          part.inputs.push_back(add(value, -1));
        }
        value = own.at(value);
      }
    }
    for (ValueId& result : node.results) {
      if (result == kNoValue) continue;
      if (!own.contains(result)) {
        add(result, static_cast<int32_t>(part.nodes.size()));
        if (std::cmp_greater_equal(usage.last_reader[result], end) ||
            std::ranges::count(whole.outputs, result) > 0) {
          give(whole.storage(result));
          give(result);
        }
      }
      result = own.at(result);
    }
    part.nodes.push_back(std::move(node));
  }
  call.arguments.push_back(Argument::of_constant(
      c10::IValue::make_capsule(c10::make_intrusive<PartPlan>(std::move(part)))));
  return call;
}

}  // namespace

bool SteadyParts::may_exist_in(const Graph& graph) {
  return graph.nodes.size() >= kFewestNodesInGraph && graph.exits.empty() && !graph.backend &&
         std::ranges::none_of(graph.nodes, CallOut::of) &&
         std::ranges::none_of(graph.nodes, &Node::grad_enabled) &&
         std::ranges::all_of(graph.values, [](const GraphValue& value) {
           return value.is_number || value.layout.device.is_cpu();
         });
}

std::shared_ptr<const SteadyParts> SteadyParts::between(const Freedoms& freedoms,
                                                        const Sized& earlier, const Sized& later) {
  const Graph& graph = later.graph;
  const std::vector<bool> moved = moved_nodes(freedoms, earlier, later);
  const Usage usage(graph);
  std::vector<std::pair<size_t, size_t>> runs;
  size_t steady = 0;
  for (size_t begin = 0, end = 0; begin < moved.size(); begin = ++end) {
    while (end < moved.size() && !moved[end] && can_join_part(graph, usage, end, begin)) ++end;
    if (end - begin < kFewestNodesInPart) continue;
    runs.emplace_back(begin, end);
    steady += end - begin;
  }
  if (3 * steady < 2 * moved.size()) return nullptr;
  auto parts = std::make_shared<SteadyParts>();
  Graph& calling = parts->graph_ = graph;
  calling.nodes.clear();
  // As for dead code, until a node gives it again.
  for (GraphValue& value : calling.values) {
    if (value.producer >= 0) value.producer = INT32_MAX;
  }
  std::vector<bool> is_in_part(moved.size());
  auto run = runs.begin();
  for (size_t index = 0; index < moved.size(); ++index) {
    parts->nodes_before_.push_back(calling.nodes.size());
    is_in_part[index] = run != runs.end() && index >= run->first;
    if (!is_in_part[index]) {
      calling.append(graph.nodes[index]);
    } else if (index == run->first) {
      calling.append(call_for(graph, usage, run->first, run->second));
    }
    if (is_in_part[index] && index + 1 == run->second) ++run;
  }
  parts->nodes_before_.push_back(calling.nodes.size());
  size_t fact = 0;
  for (Freedoms::Variable variable : freedoms.variables) {
    const bool is_fixed = variable.input == kNoValue && is_in_part[variable.node];
    parts->fixed_.push_back(is_fixed ? std::optional(later.facts[fact]) : std::nullopt);
    fact += facts_of(graph, variable);
    if (variable.input == kNoValue)
      variable.node = static_cast<int32_t>(parts->nodes_before_[variable.node]);
    if (!is_fixed) parts->freedoms_.variables.push_back(variable);
  }
  return parts;
}

Plan SteadyParts::plan(Graph graph) {
  Plan whole = make_plan(std::move(graph));
  whole.dispatched_ops -= std::ranges::count(whole.graph.nodes, find_op(kCall), &Node::op);
  return whole;
}

Sizing::Sizing(const Graph& whole, const Freedoms& freedoms,
               std::shared_ptr<const SteadyParts> parts)
    : whole_(whole),
      freedoms_(freedoms),
      parts_(std::move(parts)),
      resizer_(parts_ ? std::make_unique<Resizer>(parts_->graph_, parts_->freedoms_)
                      : std::make_unique<Resizer>(whole, freedoms)) {}

bool Sizing::advance(Freedoms::Stage stage, std::span<const int64_t> facts) {
  if (parts_) {
    if (advance_in_parts(stage, facts)) return true;
    resizer_ = std::make_unique<Resizer>(whole_, freedoms_);
    parts_.reset();
  }
  return resizer_->advance(stage, facts);
}

bool Sizing::advance_in_parts(Freedoms::Stage stage, std::span<const int64_t> facts) {
  for (; variables_read_ < stage.variables; ++variables_read_) {
    const auto own =
        facts.subspan(facts_read_, facts_of(whole_, freedoms_.variables[variables_read_]));
    facts_read_ += own.size();
    if (const std::optional<int64_t> fixed = parts_->fixed_[variables_read_]) {
      if (*fixed != own[0]) return false;
    } else {
      own_facts_.insert(own_facts_.end(), own.begin(), own.end());
      ++own_variables_;
    }
  }
  bool holds = resizer_->advance({own_variables_, parts_->nodes_before_[stage.nodes]}, own_facts_);
  if (stage.nodes < whole_.nodes.size()) return holds;
  // A query in the middle of a part passes its call before all of its operands have their sizes.
  for (const Node& node : graph().nodes) {
    if (CallOut::of(node) == nullptr) continue;
    node.for_each_operand(
        [&](ValueId v) { holds &= graph().layout(v) == parts_->graph_.layout(v); });
  }
  return holds;
}

}  // namespace firesteel
