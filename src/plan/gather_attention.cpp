#include "plan/gather_attention.h"

#include <map>

#include "ops/op_info.h"

namespace firesteel {
namespace {

// Null unless the node is elementwise, in float32.
const Formula* formula_of(const Graph& graph, const KernelChoice& choice, int32_t index) {
  const auto* kernel = std::get_if<ByKernel>(&choice.by_node[index]);
  const auto* loop = kernel == nullptr ? nullptr : std::get_if<LoopForm>(&kernel->form);
  const bool fits = loop != nullptr && !loop->needs_rows && !loop->sum_factor &&
                    loop->reshaped.empty() && loop->precision == c10::kFloat &&
                    !graph.nodes[index].op.schema().is_mutable();
  return fits ? &loop->formula : nullptr;
}

// The nodes that only the scores need, last first. The product is the one without a formula.
std::vector<int32_t> nodes_behind(const Graph& graph, const Usage& usage, ValueId scores,
                                  const KernelChoice& choice) {
  const c10::DimVector& sizes = graph.layout(scores).sizes;
  std::map<int32_t, int32_t, std::greater<>> reads = {{graph.values[scores].producer, 1}};
  std::vector<int32_t> nodes;
  bool has_product = false;
  for (const auto& [index, count] : reads) {
    if (index < 0 || graph.nodes[index].results.size() != 1) continue;
    const Node& node = graph.nodes[index];
    const Layout& layout = graph.layout(node.results[0]);
    // What is small is computed once, and not for each query.
    if (usage.reads[node.results[0]] != count || layout.numel() < sizes[2] * sizes[3]) continue;
    if (formula_of(graph, choice, index) != nullptr) {
      node.for_each_operand([&](ValueId value) { ++reads[graph.values[value].producer]; });
    } else if (name_of(node) != "matmul" || layout.sizes != sizes || node.taped ||
               std::exchange(has_product, true)) {
      continue;
    }
    nodes.push_back(index);
  }
  return has_product ? nodes : std::vector<int32_t>();
}

}  // namespace

void gather_attention(const Graph& graph, const Usage& usage, int32_t index, KernelChoice& choice) {
  const Node& node = graph.nodes[index];
  const Target* target = target_for(graph, node);
  const ValueId scores = node.arguments[0].value();
  if (target == nullptr || !target->has_kernels(graph) || node.taped ||
      graph.layout(scores).dtype != c10::kFloat)
    return;
  const std::vector<int32_t> nodes = nodes_behind(graph, usage, scores, choice);
  if (nodes.empty()) return;

  const c10::DimVector& sizes = graph.layout(scores).sizes;
  const c10::DimVector batch = {sizes[0], sizes[1]};
  AttentionForm form = {sizes[0], sizes[1], 1, sizes[2], sizes[3]};
  form.seen = node.arguments[1].value();
  form.value = MatrixView::of(graph, node.arguments[2].value(), batch);
  form.out = MatrixView::of(graph, node.results[0], batch);
  form.value_depth = graph.layout(node.results[0]).sizes[3];
  std::unordered_map<ValueId, Term> terms;
  for (auto each = nodes.rbegin(); each != nodes.rend(); ++each) {
    const Node& part = graph.nodes[*each];
    const Formula* formula = formula_of(graph, choice, *each);
    if (formula == nullptr) {
      form.query = MatrixView::of(graph, part.arguments[0].value(), batch);
      form.key = MatrixView::of(graph, part.arguments[1].value(), batch);
      std::swap(form.key.row_stride, form.key.column_stride);
      form.depth = graph.layout(form.query.value).sizes.back();
      terms[part.results[0]] = {Term::Kind::Incoming, c10::kFloat};
      continue;
    }
    const auto shift = static_cast<int32_t>(form.scores.assignments.size());
    for (Assignment assignment : formula->assignments) {
      for (Term& term : assignment.operands()) {
        if (term.kind == Term::Kind::Local) term.index += shift;
        if (term.kind == Term::Kind::Value && terms.contains(term.index)) term = terms[term.index];
      }
      terms[part.results[0]] = form.scores.add(assignment);
    }
  }
  const c10::Device device = graph.layout(scores).device;
  const auto is_at_hand = [&](ValueId value) {
    return graph.values[value].is_number || (suits_form(graph, value, device) &&
                                             usage.last_write[graph.storage(value)] < nodes.back());
  };
  if (!std::ranges::all_of(values_of(form), is_at_hand) || !target->accepts(graph, node, form))
    return;
  ByKernel kernel = {target, std::move(form), {index}};
  for (const int32_t each : nodes) {
    kernel.nodes.push_back(each);
    choice.by_node[each] = Absorbed{};
  }
  choice.by_node[index] = std::move(kernel);
}

}  // namespace firesteel
