#include "passes/common_subexpressions.h"

#include <c10/util/hash.h>

#include <bit>
#include <numeric>

#include "ops/autograd_ops.h"
#include "ops/effects.h"
#include "ops/op_info.h"
#include "passes/usage.h"

namespace firesteel {
namespace {

bool same_constant(const c10::IValue& a, const c10::IValue& b) {
  if (a.tagKind() != b.tagKind()) return false;
  if (a.isDouble())
    return std::bit_cast<uint64_t>(a.toDouble()) == std::bit_cast<uint64_t>(b.toDouble());
  if (!a.isTensor())
    return (a.isNone() || a.isInt() || a.isBool() || a.isIntList() || a.isString() ||
            a.isDevice()) &&
           a == b;
  const auto is_number = [](const at::Tensor& t) {
    return t.defined() && t.unsafeGetTensorImpl()->is_wrapped_number();
  };
  return is_number(a.toTensor()) && is_number(b.toTensor()) &&
         same_constant(a.toTensor().item(), b.toTensor().item());
}

bool same_work(const Node& a, const Node& b) {
  return a.op == b.op && a.grad_enabled == b.grad_enabled &&
         std::ranges::equal(a.arguments, b.arguments, [](const Argument& x, const Argument& y) {
           return x.kind == y.kind && x.values == y.values && same_constant(x.constant, y.constant);
         });
}

size_t hash_of(const Node& node) {
  size_t hash = std::hash<c10::OperatorHandle>()(node.op);
  for (const Argument& argument : node.arguments) {
    for (const ValueId value : argument.values) hash = c10::hash_combine(hash, value);
    const c10::IValue& constant = argument.constant;
    if (constant.isInt()) hash = c10::hash_combine(hash, constant.toInt());
    if (constant.isDouble())
      hash = c10::hash_combine(hash, std::bit_cast<size_t>(constant.toDouble()));
  }
  return hash;
}

}  // namespace

Graph merge_common_subexpressions(Graph graph) {
  const Usage usage(graph);
  const std::vector<bool> escapes = escaping_values(graph);
  const auto is_mergeable = [&](const Node& node) {
    const OpInfo& info = op_info(node.op);
    if (node.taped || info.op_class == OpClass::Unknown || info.seeded ||
        node.results.size() != 1 || node.results[0] == kNoValue || escapes[node.results[0]] ||
        node.op == leaf_op() || node.op == gradients_op()) {
      return false;
    }
    const ValueId result = node.results[0];
    bool is_stable = graph.storage(result) != result || !usage.reachable[result];
    const auto check = [&](ValueId value) {
      is_stable &=
          usage.last_write[graph.storage(value)] < 0 && !usage.opaque[graph.storage(value)];
    };
    node.for_each_operand(check);
    check(result);
    return is_stable;
  };

  std::vector<ValueId> replacement(graph.values.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  // Only the latest node of each hash is remembered, which keeps the time linear.
  std::unordered_map<size_t, size_t> earlier;
  for (Node& node : std::exchange(graph.nodes, {})) {
    for (Argument& argument : node.arguments) {
      for (ValueId& value : argument.values) value = value == kNoValue ? value : replacement[value];
    }
    for (ValueId& result : node.results) {
      if (result == kNoValue) continue;
      result = replacement[result];
      graph.values[result].storage = replacement[graph.storage(result)];
    }
    if (is_mergeable(node)) {
      const auto [found, is_new] = earlier.try_emplace(hash_of(node), graph.nodes.size());
      if (!is_new && same_work(node, graph.nodes[found->second])) {
        replacement[node.results[0]] = graph.nodes[found->second].results[0];
        continue;
      }
      found->second = graph.nodes.size();
    }
    graph.append(std::move(node));
  }
  return graph;
}

}  // namespace firesteel
