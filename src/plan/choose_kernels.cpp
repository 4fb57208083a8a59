#include "plan/choose_kernels.h"

#include <numeric>

#include "ops/effects.h"
#include "ops/op_info.h"
#include "plan/absorb.h"

namespace firesteel {
namespace {

// A loop goes position by position, so a write must not reach what it reads at another position.
bool reads_elsewhere_what_it_writes(const Graph& graph, const Node& node) {
  return node.op.schema().is_mutable() && overlaps_another_operand(graph, node, node.results[0]);
}

// As `Target::dtypes_for` means it: for a comparison, that of the operands.
c10::ScalarType dtype_of(const Graph& graph, const Node& node) {
  const bool compares = op_info(node.op).loop_types == LoopTypes::Comparison;
  return (compares ? graph.layout(node.arguments[0]) : graph.result_layout(node))->dtype;
}

std::optional<Form> accepted_form(const Graph& graph, const Node& node, const Target& target) {
  return find_form(graph, node, [&](const Form& form) {
    const c10::ArrayRef dtypes = target.dtypes_for(op_info(node.op));
    return std::ranges::find(dtypes, dtype_of(graph, node)) != dtypes.end() &&
           !reads_elsewhere_what_it_writes(graph, node) && target.accepts(graph, node, form);
  });
}

// Its first user allocates it, so there has to be one.
bool is_blank(const Graph& graph, size_t index) {
  const Node& node = graph.nodes[index];
  if (name_of(node) != "empty_strided" || index + 1 == graph.nodes.size()) return false;
  const Layout& layout = graph.layout(node.results[0]);
  const auto& next = graph.nodes[index + 1].arguments;
  return layout.is_readable() && has_kernels(graph, layout.device) && !may_pin(node) &&
         layout.dense() && layout.numel() > 0 && !next.empty() &&
         next[0].value() == node.results[0];
}

}  // namespace

KernelChoice dispatch_all(const Graph& graph) {
  KernelChoice choice;
  choice.by_node.resize(graph.nodes.size());
  choice.base.resize(graph.values.size());
  std::iota(choice.base.begin(), choice.base.end(), 0);
  choice.needs_tensor.assign(graph.values.size(), true);
  return choice;
}

KernelChoice choose_kernels(const Graph& graph) {
  KernelChoice choice = dispatch_all(graph);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    auto& chosen = choice.by_node[index];
    if (is_view(graph, node)) {
      chosen = FreeView{};
      for (const ValueId result : node.results)
        choice.base[result] = choice.base[node.arguments[0].value()];
    } else if (is_blank(graph, index)) {
      chosen = Blank{};
    } else if (const Target* target = target_for(graph, node);
               target != nullptr && target->has_kernels(graph)) {
      if (std::optional<Form> form = accepted_form(graph, node, *target))
        chosen = ByKernel{target, std::move(*form), {static_cast<int32_t>(index)}};
    }
  }
  absorb_neighbours(graph, choice);

  choice.needs_tensor.assign(graph.values.size(), false);
  const auto need = [&](ValueId value) { choice.needs_tensor[value] = true; };
  std::ranges::for_each(graph.outputs, need);
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    auto& chosen = choice.by_node[index];
    if (std::holds_alternative<FreeView>(chosen)) {
      if (std::ranges::none_of(node.results, [&](ValueId v) { return choice.needs_tensor[v]; }))
        continue;
      chosen = ByDispatcher{};
    }
    if (!std::holds_alternative<ByDispatcher>(chosen)) continue;
    node.for_each_operand(need);
    for (const ValueId result : node.results) {
      if (result != kNoValue) need(result);
    }
  }
  return choice;
}

}  // namespace firesteel
