#include "passes/resize.h"

#include <ATen/ScalarOps.h>

#include <bit>

#include "ops/autograd_ops.h"
#include "ops/derivation.h"
#include "ops/inference.h"
#include "ops/op_info.h"

namespace firesteel {
namespace {

bool fits(const Graph& graph, int32_t index, ValueId result, const InferredResult& inferred) {
  if (result == kNoValue) return inferred.layout.dtype == c10::ScalarType::Undefined;
  const GraphValue& value = graph.values[result];
  if (value.producer != index) return inferred.is_operand && inferred.view_of == result;
  const bool same_memory = inferred.view_of == kNoValue
                               ? value.storage >= graph.nodes[index].results[0]
                               : value.storage == graph.storage(inferred.view_of);
  return same_memory && !inferred.is_operand && inferred.layout.dtype == value.layout.dtype &&
         inferred.layout.rank() == value.layout.rank() &&
         inferred.layout.memory == value.layout.memory &&
         inferred.layout.device == value.layout.device;
}

// Whether the dimensions lie in memory in an order that the recording has seen.
bool keeps_order(const Layout& now, const Layout& then) {
  if (now.strides.size() != now.sizes.size()) return false;
  if (now.is_contiguous() && then.is_contiguous()) return true;
  for (int64_t a = 0; a < now.rank(); ++a) {
    if (now.sizes[a] == 1) continue;
    if (then.sizes[a] == 1 ||
        std::min<int64_t>(now.strides[a], 2) != std::min<int64_t>(then.strides[a], 2))
      return false;
    for (int64_t b = 0; b < a; ++b) {
      if (now.sizes[b] > 1 &&
          (now.strides[a] <=> now.strides[b]) != (then.strides[a] <=> then.strides[b]))
        return false;
    }
  }
  return true;
}

// Whether they are what the node's real run showed.
bool were_seen(const Graph& graph, const Node& node,
               const std::optional<InferredResults>& results) {
  if (!results || results->size() != node.results.size()) return false;
  for (size_t i = 0; i < node.results.size(); ++i) {
    const ValueId result = node.results[i];
    const Layout& inferred = (*results)[i].layout;
    if (!fits(graph, static_cast<int32_t>(&node - graph.nodes.data()), result, (*results)[i]) ||
        (result != kNoValue && !graph.layout(result).matches(inferred.sizes, inferred.strides)))
      return false;
  }
  return true;
}

// A rule is trusted for a node only if it gives what the real run showed. So is the meta device.
bool rule_holds(const Graph& graph, const Node& node) {
  if (node.results.size() != 1 || node.results[0] == kNoValue) return false;
  const Layout& seen = graph.layout(node.results[0]);
  return seen.is_readable() &&
         were_seen(graph, node, infer_by_rule(graph, node, seen.dtype, seen.device));
}

std::optional<InferredResults> gradients_like_inputs(const Graph& graph, const Node& node) {
  const auto& seeds = node.arguments[1].values;
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (graph.layout(seeds[i]).sizes != graph.layout(node.arguments[0].values[i]).sizes)
      return std::nullopt;
  }
  InferredResults results(node.results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (node.results[i] == kNoValue) continue;
    results[i].layout = gradient_layout(graph.layout(node.arguments[2].values[i]));
    results[i].layout.offset = 0;
  }
  return results;
}

}  // namespace

bool is_floating(const Graph& graph, const Freedoms::Variable& number) {
  const c10::IValue& constant = graph.nodes[number.node].arguments[number.argument].constant;
  return constant.isDouble() || constant.isDoubleList() ||
         (constant.isTensor() && constant.toTensor().is_floating_point());
}

bool can_resize(const Graph& graph, const Node& node) {
  if (node.op == gradients_op()) return true;
  if (!has_exact_trial(graph, node))
    return rule_holds(graph, node) || were_seen(graph, node, infer_by_trial(graph, node));
  const OpClass op_class = op_info(node.op).op_class;
  bool readable = true;
  node.for_each_operand(
      [&](ValueId v) { readable &= graph.values[v].is_number || graph.layout(v).is_readable(); });
  return (readable && (op_class == OpClass::Total || op_class == OpClass::View)) ||
         rule_holds(graph, node) || infer_by_trial(graph, node);
}

bool Resizer::advance(Freedoms::Stage stage, std::span<const int64_t> facts) {
  for (; reached_.variables < stage.variables; ++reached_.variables)
    set(freedoms_.variables[reached_.variables], facts.subspan(facts_used_));
  for (; reached_.nodes < stage.nodes; ++reached_.nodes) {
    bool changed = has_new_number_[reached_.nodes];
    graph_.nodes[reached_.nodes].for_each_operand([&](ValueId v) { changed |= changed_[v]; });
    if (changed && !infer(reached_.nodes)) return false;
  }
  return true;
}

void Resizer::set(const Freedoms::Variable& variable, std::span<const int64_t> facts) {
  if (variable.input != kNoValue) {
    Layout& layout = graph_.values[variable.input].layout;
    const size_t rank = layout.sizes.size();
    std::ranges::copy(facts.first(rank), layout.sizes.begin());
    std::ranges::copy(facts.subspan(rank, rank), layout.strides.begin());
    changed_[variable.input] = layout != recorded_.layout(variable.input);
    graph_.values[variable.input].is_resized = changed_[variable.input];
    facts_used_ += 2 * rank;
    return;
  }
  ++facts_used_;
  const int64_t fact = facts[0];
  c10::IValue& constant = graph_.nodes[variable.node].arguments[variable.argument].constant;
  const c10::IValue number =
      is_floating(graph_, variable) ? c10::IValue(std::bit_cast<double>(fact)) : c10::IValue(fact);
  if (constant.isTensor()) {
    constant = at::native::wrapped_scalar_tensor(number.toScalar());
  } else if (variable.item < 0) {
    if (constant.isInt() && constant.toInt() == fact) return;
    constant = number;
  } else {
    if (number.isInt() && constant.toListRef()[variable.item].toInt() == fact) return;
    // The recorded graph shares the list.
    c10::impl::GenericList list = constant.toList().copy();
    list.set(variable.item, number);
    constant = list;
  }
  has_new_number_[variable.node] = true;
}

bool Resizer::infer(size_t index) {
  const Node& node = graph_.nodes[index];
  // A collective gives nothing, and a custom derivative is for its recorded layouts.
  if (CallOut::of(node) != nullptr) return node.results.empty();
  std::optional<InferredResults> results;
  if (node.op == gradients_op()) {
    results = gradients_like_inputs(graph_, node);
    if (!results) return false;
  }
  bool is_familiar = true;
  node.for_each_operand([&](ValueId v) {
    is_familiar &= !changed_[v] || keeps_order(graph_.layout(v), recorded_.layout(v));
  });
  if (!results && is_familiar && rule_holds(recorded_, recorded_.nodes[index])) {
    const Layout& seen = graph_.layout(node.results[0]);
    results = infer_by_rule(graph_, node, seen.dtype, seen.device);
  }
  if (!results && (has_exact_trial(graph_, node) ||
                   were_seen(recorded_, recorded_.nodes[index],
                             infer_by_trial(recorded_, recorded_.nodes[index]))))
    results = infer_by_trial(graph_, node);
  if (!results || results->size() != node.results.size()) return false;
  for (size_t i = 0; i < node.results.size(); ++i) {
    const ValueId result = node.results[i];
    if (!fits(graph_, static_cast<int32_t>(index), result, (*results)[i])) return false;
    if (result == kNoValue || (*results)[i].is_operand) continue;
    changed_[result] = (*results)[i].layout != recorded_.layout(result);
    graph_.values[result].is_resized = changed_[result];
    graph_.values[result].layout = std::move((*results)[i].layout);
  }
  return true;
}

}  // namespace firesteel
