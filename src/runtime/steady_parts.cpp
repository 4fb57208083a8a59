#include "runtime/steady_parts.h"

#include <unordered_map>

#include "graph/call_out.h"
#include "passes/usage.h"
#include "runtime/executor.h"

namespace firesteel {
namespace {

// A call costs as much as planning a few nodes, and its results are tensors.
constexpr size_t kFewestNodesInPart = 12, kFewestNodesInGraph = 200;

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

// By node: whether an operand has another layout, or a number another value.
std::vector<bool> moved_nodes(const Freedoms& freedoms, const SteadyParts::Sized& a,
                              const SteadyParts::Sized& b) {
  std::vector<bool> moved(b.graph.nodes.size());
  size_t fact = 0;
  for (const Freedoms::Variable& variable : freedoms.variables) {
    if (variable.input != kNoValue) {
      fact += 2 * b.graph.layout(variable.input).sizes.size();
    } else {
      if (a.facts[fact] != b.facts[fact]) moved[variable.node] = true;
      ++fact;
    }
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
  Node call = {.op = find_op("firesteel::outlined"), .arguments = {{Argument::Kind::TensorList}}};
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
  parts->base_ = later.layouts();
  for (const auto& [begin, end] : runs)
    parts->parts_.push_back({begin, end, call_for(graph, usage, begin, end)});
  return parts;
}

bool SteadyParts::hold_for(const Freedoms& freedoms, const Sized& sized) const {
  const std::vector<bool> moved = moved_nodes(freedoms, base_, sized);
  return std::ranges::none_of(parts_, [&](const Part& part) {
    const auto end = moved.begin() + static_cast<ptrdiff_t>(part.end);
    return std::find(moved.begin() + static_cast<ptrdiff_t>(part.begin), end, true) != end;
  });
}

Plan SteadyParts::plan(Graph graph) const {
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  // As for dead code, until a node gives it again.
  for (GraphValue& value : graph.values) {
    if (value.producer >= 0) value.producer = INT32_MAX;
  }
  auto part = parts_.begin();
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (part == parts_.end() || index < part->begin) {
      graph.append(std::move(nodes[index]));
    } else if (index + 1 == part->end) {
      graph.append((part++)->call);
    }
  }
  Plan whole = make_plan(std::move(graph));
  whole.dispatched_ops -= std::ranges::count(whole.graph.nodes, parts_[0].call.op, &Node::op);
  return whole;
}

}  // namespace firesteel
