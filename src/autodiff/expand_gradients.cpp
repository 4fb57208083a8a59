// The nodes between the outputs and the inputs of a `gradients_op` are made a region, for as long
// as it takes to build its backward. That is then spliced into the graph, where what the region
// would have saved are simply earlier values. Under `create_graph` the new nodes are taped like any
// others, so later gradients, and the caller's backward, go through them.
#include "autodiff/expand_gradients.h"

#include "autodiff/build_backward.h"
#include "autodiff/choose_saved.h"
#include "autodiff/functionalize.h"
#include "graph/splice.h"
#include "ops/autograd_ops.h"
#include "ops/effects.h"
#include "ops/graph_builder.h"
#include "ops/op_info.h"

namespace firesteel {
namespace {

template <typename Test>
bool any_result(const Node& node, Test test) {
  return std::ranges::any_of(node.results, [&](ValueId v) { return v != kNoValue && test(v); });
}

// By storage.
std::vector<bool> written_on_tape(const Graph& graph) {
  std::vector<bool> written(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (!node.taped || !node.op.schema().is_mutable()) continue;
    for (const ValueId value : effects_of(graph, node).writes) written[graph.storage(value)] = true;
  }
  return written;
}

class Expander {
 public:
  // The graph has only the nodes before this one.
  Expander(Graph& graph, const Node& node, HasKernels has_kernels, HasKernels queues_kernels)
      : graph_(graph),
        node_(node),
        tape_{std::vector<std::optional<RuleReads>>(graph.nodes.size()),
              std::vector(graph.nodes.size(), -1), Usage(graph), has_kernels, queues_kernels} {}

  void run(Expansion& expansion) {
    find_nodes();
    const auto &outputs = node_.arguments[0].values, &inputs = node_.arguments[2].values;
    region_.forward = {std::shared_ptr<void>(), &graph_};
    region_.root = outputs[0];
    region_.has_kernels = tape_.has_kernels(graph_, graph_.layout(outputs[0]).device);
    for (const ValueId input : inputs) region_.inputs.push_back({input, -1, input});
    choose_saved(region_, tape_);

    BackwardRequest request = {.wanted = std::vector(inputs.size(), true),
                               .create_graph = node_.arguments[4].constant.toBool()};
    std::vector<ValueId> sources;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const GraphValue& seed = graph_.values[sources.emplace_back(node_.arguments[1].values[i])];
      if (!seed.layout.is_readable()) throw CannotExpand();
      request.seeds.push_back(
          {outputs[i], seed.layout.strides, request.create_graph && seed.requires_grad});
    }
    const Backward backward = build_backward(region_, request);
    for (const size_t position : backward.saved) sources.push_back(region_.saved[position]);
    first_value_ = static_cast<ValueId>(graph_.values.size());
    std::vector<ValueId> computed = splice(graph_, backward.graph, sources, true);

    expansion.gradients.clear();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ValueId result = node_.results[i];
      if (result == kNoValue) continue;
      const auto found = std::ranges::find(backward.receivers, i);
      if (found == backward.receivers.end()) {
        expansion.unreached.push_back(result);
        continue;
      }
      define(result, computed, found - backward.receivers.begin(), request.create_graph);
      expansion.gradients.push_back(result);
    }
    expansion.end = graph_.nodes.size();
    if (node_.arguments[3].constant.toBool()) return;
    expansion.spent.resize(graph_.values.size());
    for (const int32_t index : region_.nodes)
      expansion.spent[graph_.nodes[index].results[0]] = true;
  }

 private:
  void find_nodes() {
    std::vector<bool> follows_input(graph_.values.size()), reached(graph_.values.size());
    const auto leads_to_input = [&](const Node& node) {
      bool leads = false;
      node.for_each_operand([&](ValueId value) { leads |= follows_input[value]; });
      return leads;
    };
    for (const ValueId input : node_.arguments[2].values) follows_input[input] = true;
    for (const Node& node : graph_.nodes) {
      if (!is_differentiable(graph_, node) || !leads_to_input(node)) continue;
      for (const ValueId result : node.results) {
        if (result != kNoValue) follows_input[result] = graph_.values[result].requires_grad;
      }
    }
    // Such a write gives every view of its memory another history.
    const std::vector<bool> is_rewired = written_on_tape(graph_);
    const auto reach = [&](ValueId value) {
      if (!graph_.values[value].requires_grad) return;
      if (is_rewired[graph_.storage(value)]) throw CannotExpand();
      reached[value] = true;
    };
    std::ranges::for_each(node_.arguments[0].values, reach);
    for (auto index = static_cast<int32_t>(graph_.nodes.size()) - 1; index >= 0; --index) {
      const Node& node = graph_.nodes[index];
      if (!is_differentiable(graph_, node) ||
          !any_result(node, [&](ValueId value) { return reached[value]; }))
        continue;
      node.for_each_operand(reach);
      if (leads_to_input(node)) take(index);
    }
    std::ranges::reverse(region_.nodes);
  }

  void take(int32_t index) {
    const auto& reads = tape_.reads[index] =
        rule_reads(graph_, graph_.nodes[index], tape_.has_kernels);
    if (!reads || std::ranges::any_of(reads->values, [&](ValueId value) {
          return tape_.usage.last_write[graph_.storage(value)] > index;
        }))
      throw CannotExpand();
    tape_.region_of[index] = region_.index;
    region_.nodes.push_back(index);
  }

  // Without a copy, if the computed value is new and already as the result has to be.
  void define(ValueId result, std::vector<ValueId>& computed, size_t position, bool create_graph) {
    const ValueId value = computed[position];
    const Layout& layout = graph_.layout(value);
    if (value < first_value_ || graph_.storage(value) != value ||
        !graph_.layout(result).matches(layout.sizes, layout.strides) ||
        graph_.values[value].requires_grad != graph_.values[result].requires_grad) {
      GraphBuilder builder(graph_, layout, create_graph);
      return builder.define("clone", {builder.value(value)}, result);
    }
    const auto rename = [&](ValueId& each) { each = each == value ? result : each; };
    graph_.values[result].producer = graph_.values[value].producer;
    for (Node& node : std::span(graph_.nodes).subspan(graph_.values[value].producer)) {
      for (Argument& argument : node.arguments) std::ranges::for_each(argument.values, rename);
      std::ranges::for_each(node.results, rename);
    }
    for (GraphValue& later : std::span(graph_.values).subspan(value + 1)) rename(later.storage);
    std::ranges::for_each(computed, rename);
  }

  Graph& graph_;
  const Node& node_;
  Tape tape_;
  Region region_;
  ValueId first_value_ = 0;
};

// Otherwise each view on the tape would make its base the root of a region.
void drop_unused_history(Graph& graph) {
  std::vector<bool> is_needed = escaping_values(graph);
  const std::vector<bool> is_rewired = written_on_tape(graph);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const OpInfo& info = op_info(node->op);
    const bool stays = info.op_class == OpClass::Unknown || info.fills_cache ||
                       node->op.schema().is_mutable() || any_result(*node, [&](ValueId value) {
                         return graph.values[value].requires_grad &&
                                (is_needed[value] || is_rewired[graph.storage(value)]);
                       });
    if (stays) {
      node->for_each_operand([&](ValueId value) { is_needed[value] = true; });
      continue;
    }
    node->taped = node->grad_enabled = false;
    for (const ValueId result : node->results) {
      bool is_operand = result == kNoValue;
      node->for_each_operand([&](ValueId value) { is_operand |= value == result; });
      if (!is_operand) graph.values[result].requires_grad = false;
    }
  }
}

}  // namespace

bool takes_gradients(const Graph& graph) {
  return std::ranges::any_of(graph.nodes,
                             [op = gradients_op()](const Node& node) { return node.op == op; });
}

Expansion expand_gradients(Graph& graph, HasKernels has_kernels, HasKernels queues_kernels) {
  Expansion expansion;
  functionalize(graph, has_kernels);
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (node.op != gradients_op()) {
      graph.append(std::move(node));
      continue;
    }
    graph.stand_at(graph, node);
    Expander(graph, node, has_kernels, queues_kernels).run(expansion);
  }
  drop_unused_history(graph);
  return expansion;
}

}  // namespace firesteel
