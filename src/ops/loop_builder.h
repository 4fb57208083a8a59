// What an op's loop rule writes its formula with. It adds the casts, so a rule is the same for
// every dtype. An operand that a loop cannot read gives an invalid term, which spoils whatever is
// computed from it, so rules need not check their operands.
#pragma once

#include "ops/op_info.h"

namespace firesteel {

class LoopBuilder {
 public:
  LoopBuilder(const Graph& graph, const Node& node, c10::ScalarType precision);

  Term operand(size_t position);
  Term operand(std::string_view name, Term absent = {});
  Term emit(Primitive primitive, Term a, Term b = {}, Term c = {});
  // The elements of the first operand at `index` along `dim`.
  Term take(int64_t dim, Term index);
  // To that dtype, or else to the result's.
  Term rounded(Term term, c10::ScalarType dtype) {
    return term.dtype == dtype ? term : converted(converted(term, form_.precision), dtype);
  }
  Term rounded(Term term) { return rounded(term, result().dtype); }

  // Null where the op has no such argument, or where it is None.
  [[nodiscard]] const Argument* argument(std::string_view name) const;
  // The layout of a tensor argument; null for any other.
  [[nodiscard]] const Layout* layout(size_t position) const {
    return graph.layout(node.arguments[position]);
  }
  [[nodiscard]] const Layout& result() const { return graph.layout(node.results[0]); }
  // Such a result is computed in float32 and rounded at the end, as ATen's is.
  [[nodiscard]] bool gives_half_precision() const {
    return c10::isReducedFloatingType(result().dtype);
  }

  // Runs over the rows of the first operand, if `dim` is its last dimension and it has the
  // result's dtype, or is widened to that.
  bool over_rows(int64_t dim);
  // The whole formula of a sum or a mean, which leaves those sizes of its operand.
  Term sum_across(const c10::DimVector& kept, bool is_mean);

  std::optional<LoopForm> finish(Term last) &&;

  const Graph& graph;
  const Node& node;

 private:
  Term term(const Argument& argument);
  Term converted(Term term, c10::ScalarType dtype);

  LoopForm form_;
  bool only_copies_ = true;
};

// Empty if the node's dtypes are not those of its row, or if the rule declines it.
std::optional<LoopForm> loop_by_rule(const Graph& graph, const Node& node, LoopRule rule);

}  // namespace firesteel
