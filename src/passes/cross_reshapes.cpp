#include "passes/cross_reshapes.h"

#include <numeric>

#include "ops/effects.h"
#include "ops/graph_builder.h"
#include "ops/op_info.h"
#include "passes/usage.h"

namespace firesteel {
namespace {

class Crosser {
 public:
  Crosser(Graph& graph, HasKernels has_kernels) : graph_(graph), has_kernels_(has_kernels) {
    for (const Node& node : graph.nodes) {
      const bool is_loop = is_loop_node(node);
      node.for_each_operand([&](ValueId value) {
        has_other_readers_[value] = has_other_readers_[value] || !is_loop;
      });
    }
  }

  void run() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      for (Argument& argument : node.arguments) {
        for (ValueId& value : argument.values) {
          if (const auto found = replacements_.find(value); found != replacements_.end())
            value = found->second;
        }
      }
      graph_.stand_at(graph_, node);
      if (is_cast(node) && cast_before_reshape(node)) continue;
      if (name_of(node) == "sum" && is_loop_node(node)) sum_before_reshape(node);
      graph_.append(std::move(node));
      cast_after_reshape(graph_.nodes.back());
    }
  }

 private:
  [[nodiscard]] bool is_loop_node(const Node& node) const {
    return op_info(node.op).loop != nullptr && op_info(node.op).loop_types != LoopTypes::Lookup &&
           !node.taped && !is_view(graph_, node) && !node.op.schema().is_mutable();
  }
  [[nodiscard]] const Node* producer_of(ValueId value) const {
    const int32_t producer = graph_.values[value].producer;
    return producer < 0 ? nullptr : &graph_.nodes[producer];
  }
  [[nodiscard]] bool comes_from_loop(ValueId value) const {
    return producer_of(value) != nullptr && is_loop_node(*producer_of(value));
  }
  [[nodiscard]] bool is_plain(ValueId value) const {
    const Layout& layout = graph_.layout(value);
    const auto storage = static_cast<size_t>(graph_.storage(value));
    return layout.is_readable() && layout.is_contiguous() && layout.numel() > 0 &&
           c10::isFloatingType(layout.dtype) && has_kernels_(graph_, layout.device) &&
           (storage >= usage_.opaque.size() ||
            (usage_.last_write[storage] < 0 && !usage_.opaque[storage]));
  }

  [[nodiscard]] bool is_cast(const Node& node) const {
    if ((name_of(node) != "to" && name_of(node) != "_to_copy") || !is_loop_node(node)) return false;
    const ValueId source = node.arguments[0].value(), result = node.results[0];
    return source != kNoValue && graph_.layout(source).dtype != graph_.layout(result).dtype &&
           is_plain(source) && is_plain(result) && !may_pin(node) &&
           graph_.layout(source).device == graph_.layout(result).device;
  }

  // The tensor of which the value is all, under other sizes; or else none.
  [[nodiscard]] ValueId reshaped_by(ValueId value) const {
    if (value == kNoValue || graph_.is_external(value) || !is_plain(value)) return kNoValue;
    const ValueId whole = graph_.storage(value);
    const Layout &part = graph_.layout(value), &all = graph_.layout(whole);
    const bool is_all =
        whole != value && is_plain(whole) && part.numel() == all.numel() && part.dtype == all.dtype;
    return is_all && part.sizes != all.sizes ? whole : kNoValue;
  }

  bool cast_before_reshape(const Node& node) {
    const ValueId whole = reshaped_by(node.arguments[0].value()), result = node.results[0];
    if (whole == kNoValue || !comes_from_loop(whole)) return false;
    GraphBuilder b(graph_, graph_.layout(result));
    const c10::DimVector sizes = graph_.layout(whole).sizes;
    b.empty(Layout(graph_.layout(result)));
    b.rename_last_result(result);
    const ValueId view = graph_.add_tensor(b.contiguous(sizes), 0, result);
    b.define("view", {b.value(result), sizes}, view);
    b.define("copy_", {b.value(view), b.value(whole)}, view);
    // What was cast may be summed, and that can then join the same loop.
    filled_through_[result] = view;
    return true;
  }

  void sum_before_reshape(Node& node) const {
    const ValueId terms = node.arguments[0].value();
    const c10::IValue dims = constant_of(node, "dim");
    const Layout& result = graph_.layout(node.results[0]);
    if (terms == kNoValue || !dims.isIntList() || dims.toDimVector() != c10::DimVector{0} ||
        graph_.layout(terms).rank() != 2 || result.rank() != 1)
      return;
    ValueId whole = reshaped_by(terms);
    if (whole != kNoValue && !comes_from_loop(whole)) whole = kNoValue;
    if (const auto found = filled_through_.find(terms); found != filled_through_.end())
      whole = found->second;
    if (whole == kNoValue || graph_.layout(whole).rank() < 2 ||
        graph_.layout(whole).sizes.back() != result.sizes[0])
      return;
    std::vector<int64_t> leading(graph_.layout(whole).rank() - 1);
    std::iota(leading.begin(), leading.end(), 0);
    node.arguments[0] = Argument::of_value(whole);
    node.arguments[1].constant = leading;
  }

  // For the reshape of a cast that only loops read. The two old nodes become dead code.
  void cast_after_reshape(const Node& node) {
    if (node.taped || node.results.size() != 1 || !is_view(graph_, node)) return;
    const ValueId view = node.results[0], cast = reshaped_by(view);
    if (cast == kNoValue || cast != node.arguments[0].value() ||
        std::cmp_greater_equal(cast, usage_.reads.size()) || usage_.reads[cast] != 1 ||
        usage_.reachable[cast] || has_other_readers_[view] || !is_cast(*producer_of(cast)))
      return;
    const ValueId source = producer_of(cast)->arguments[0].value();
    if (comes_from_loop(source)) return;
    GraphBuilder b(graph_, graph_.layout(source));
    const c10::DimVector sizes = graph_.layout(view).sizes;
    Layout reshaped = b.contiguous(sizes);
    reshaped.offset = graph_.layout(source).offset;
    const ValueId same = graph_.add_tensor(std::move(reshaped), 0, graph_.storage(source));
    b.define("view", {b.value(source), sizes}, same);
    replacements_[view] = b.value(same).converted(graph_.layout(view).dtype).value();
  }

  Graph& graph_;
  HasKernels has_kernels_;
  Usage usage_{graph_};
  std::vector<bool> has_other_readers_ = std::vector<bool>(graph_.values.size());  // Than loops.
  std::unordered_map<ValueId, ValueId> replacements_, filled_through_;
};

}  // namespace

Graph cross_reshapes(Graph graph, HasKernels has_kernels) {
  const auto can_move = [](const Node& node) {
    return name_of(node) == "to" || name_of(node) == "_to_copy" || name_of(node) == "sum";
  };
  if (std::ranges::any_of(graph.nodes, can_move)) Crosser(graph, has_kernels).run();
  return graph;
}

}  // namespace firesteel
