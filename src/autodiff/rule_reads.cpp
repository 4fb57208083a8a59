#include "autodiff/rule_reads.h"

#include "ops/derivation.h"
#include "passes/rewrite.h"

namespace firesteel {
namespace {

class DryRun : public Derivation {
 public:
  using Derivation::Derivation;

  Expr gradient_of(size_t index) override {
    return builder.value(builder.graph.add_input(result_layout(index).contiguous()));
  }
  [[nodiscard]] bool wants_value(ValueId operand) const override {
    return forward.values[operand].requires_grad;
  }
  void add(ValueId /*operand*/, const Expr& /*gradient*/) override {}
  void add_part(int64_t /*dim*/, int64_t /*start*/, const Expr& /*gradient*/) override {}

  RuleReads reads;

 private:
  void note_view(ValueId operand) override { reads.viewed.push_back(operand); }

  Expr read(const Argument& argument) override {
    Argument copy = argument;
    reads.eager_saves |= argument.kind == Argument::Kind::WrappedNumber ||
                         (argument.constant.isTensor() && argument.constant.toTensor().defined());
    for (ValueId& value : copy.values) {
      if (value == kNoValue) continue;
      const GraphValue& original = forward.values[reads.values.emplace_back(value)];
      reads.eager_saves |= !original.is_number;
      value = original.is_number ? builder.graph.add_number_input(original.layout.dtype)
                                 : builder.graph.add_input(original.layout);
    }
    return {builder, std::move(copy)};
  }
};

bool has_rules(c10::ScalarType dtype) {
  return std::ranges::find(kDifferentiatedDtypes, dtype) != kDifferentiatedDtypes.end();
}

bool suits_rule(const Graph& graph, const Node& node) {
  const OpInfo& info = op_info(node.op);
  if (info.derive == nullptr || node.op.schema().is_mutable() ||
      (info.is_composite && !node.is_opened))
    return false;
  bool has_all = has_rules(working_dtype(graph, node));
  node.for_each_operand([&](ValueId value) {
    const c10::ScalarType dtype = graph.layout(value).dtype;
    has_all &= !c10::isFloatingType(dtype) || has_rules(dtype);
  });
  return has_all;
}

}  // namespace

bool is_differentiable(const Graph& graph, const Node& node) {
  return node.taped && std::ranges::any_of(node.results, [&](ValueId result) {
           return result != kNoValue && graph.values[result].requires_grad;
         });
}

std::optional<RuleReads> rule_reads(const Graph& graph, const Node& node, HasKernels has_kernels) {
  if (!suits_rule(graph, node)) return std::nullopt;
  // Unfused, the rule would be many ops where eager has one.
  const OpInfo& info = op_info(node.op);
  if (info.precision == Precision::Full && info.derive_unfused == nullptr &&
      !has_kernels(graph, graph.result_layout(node)->device))
    return std::nullopt;
  Graph scratch;
  GraphBuilder builder(scratch, *graph.result_layout(node));
  const bool has_empty_result = std::ranges::any_of(node.results, [&](ValueId result) {
    return graph.values[result].requires_grad && graph.layout(result).numel() == 0;
  });
  if (has_empty_result) return std::nullopt;
  DryRun run(graph, node, builder, info.precision);
  try {
    if (!info.derive(run)) return std::nullopt;
  } catch (const c10::Error&) {
    // An overload or a shape that the rule's ops refuse. torch tapes the node.
    return std::nullopt;
  }
  for (const ValueId value : run.reads.values) {
    bool is_unsaved = value == node.results[0] && (node.unsaved & Node::kResultBit) != 0;
    for (size_t i = 0; i < std::min<size_t>(node.arguments.size(), 31); ++i)
      is_unsaved |= node.arguments[i].value() == value && (node.unsaved >> i & 1U) != 0;
    if (is_unsaved) run.reads.unsaved.push_back(value);
  }
  return std::move(run.reads);
}

}  // namespace firesteel
