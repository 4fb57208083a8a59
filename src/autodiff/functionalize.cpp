#include "autodiff/functionalize.h"

#include <numeric>

#include "ops/effects.h"
#include "ops/op_info.h"
#include "passes/rewrite.h"

namespace firesteel {
namespace {

std::optional<c10::OperatorHandle> functional_twin(const Node& node) {
  const OpInfo& info = op_info(node.op);
  c10::OperatorName name = node.op.operator_name();
  if (!info.pointwise || info.derive == nullptr || !name.name.ends_with('_')) return std::nullopt;
  name.name.pop_back();
  const auto twin = c10::Dispatcher::singleton().findSchema(name);
  const bool fits = twin && twin->schema().arguments().size() == node.arguments.size();
  return fits ? twin : std::nullopt;
}

class Functionalizer {
 public:
  Functionalizer(Graph& graph, HasKernels has_kernels)
      : graph_(graph), has_kernels_(has_kernels), latest_(graph.values.size()) {
    std::iota(latest_.begin(), latest_.end(), 0);
    storages_.resize(graph.values.size());
  }

  std::vector<std::optional<RuleReads>> run() {
    std::vector<std::optional<RuleReads>> reads(graph_.nodes.size());
    for (int32_t index = 0; index < std::ssize(graph_.nodes); ++index) {
      Node& node = graph_.nodes[index];
      const bool writes = node.op.schema().is_mutable();
      const ValueId recorded_target = writes ? node.arguments[0].value() : kNoValue;
      rename(node, index);
      if (op_info(node.op).op_class == OpClass::Unknown)
        node.for_each_operand(
            [&](ValueId value) { storages_[graph_.storage(value)].pinned = true; });
      if (writes) replace(node, index, recorded_target);
      if (!is_differentiable(graph_, node)) continue;
      reads[index] = rule_reads(graph_, node, has_kernels_);
      note_saved(node, reads[index]);
    }
    for (ValueId& output : graph_.outputs) output = latest_[output];
    return reads;
  }

 private:
  struct Storage {
    bool pinned = false;  // Viewed, page-locked, saved by eager, or seen by an op that may keep it.
    bool has_history = false;
  };

  void rename(Node& node, int32_t index) {
    for (Argument& argument : node.arguments) {
      for (ValueId& value : argument.values) value = value == kNoValue ? value : latest_[value];
    }
    for (ValueId& result : node.results) {
      if (result == kNoValue) continue;
      GraphValue& value = graph_.values[result = latest_[result]];
      if (value.producer != index) continue;
      value.storage = latest_[value.storage];
      storages_[value.storage].pinned |= value.storage != result || may_pin(node);
    }
  }

  // Otherwise a second tensor would only cost memory.
  [[nodiscard]] bool is_computed_by_us(ValueId value) const {
    const OpInfo& info = op_info(graph_.nodes[graph_.values[value].producer].op);
    const Layout& layout = graph_.layout(value);
    return has_kernels_(graph_, layout.device) &&
           (info.loop != nullptr || info.product != nullptr || info.convolution != nullptr ||
            info.lower != nullptr);
  }

  void replace(Node& node, int32_t index, ValueId recorded_target) {
    const auto twin = functional_twin(node);
    const ValueId target = node.arguments[0].value();
    if (!twin || graph_.storage(target) != target || graph_.is_external(target) ||
        storages_[target].pinned || !graph_.layout(target).dense() ||
        working_dtype(graph_, node) == c10::ScalarType::Undefined) {
      return;
    }
    // Eager may save the target as the other operand, and then refuses the backward.
    if (node.taped && std::ranges::count(node.arguments, target, &Argument::value) > 1) return;
    if (!node.taped && (storages_[target].has_history || !is_computed_by_us(target))) return;
    graph_.stand_at(graph_, node);
    const ValueId result = graph_.add_tensor(graph_.layout(target), index);
    graph_.values[result].reordered = graph_.values[target].reordered;
    graph_.values[result].requires_grad = graph_.values[target].requires_grad;
    graph_.values[target].requires_grad = storages_[target].has_history;
    storages_.emplace_back();
    latest_.push_back(result);
    latest_[recorded_target] = result;
    node.op = *twin;
    node.results = {result};
  }

  void note_saved(const Node& node, const std::optional<RuleReads>& reads) {
    const auto pin = [&](ValueId value) { storages_[graph_.storage(value)].pinned = true; };
    if (reads) {
      std::ranges::for_each(reads->values, pin);
    } else {
      node.for_each_operand(pin);
    }
    for (const ValueId result : node.results) {
      if (result == kNoValue) continue;
      storages_[graph_.storage(result)].has_history = true;
      if (!reads) pin(result);
    }
  }

  Graph& graph_;
  HasKernels has_kernels_;
  std::vector<ValueId> latest_;  // By recorded value: what stands for it now.
  std::vector<Storage> storages_;
};

}  // namespace

std::vector<std::optional<RuleReads>> functionalize(Graph& graph, HasKernels has_kernels) {
  return Functionalizer(graph, has_kernels).run();
}

}  // namespace firesteel
