// What a fusion rule writes its steps with. An operand that steps cannot read gives an invalid
// term, which spoils the form, so rules need not check their operands.
#pragma once

#include "ops/forms.h"

namespace firesteel {

class FormBuilder {
 public:
  FormBuilder(const Graph& graph, const Node& node);

  Term operand(size_t position);
  Term operand(std::string_view name, Term absent = {});
  Term emit(kernels::StepKind kind, Term a, Term b = {}, Term c = {});

  [[nodiscard]] const Argument* argument(std::string_view name) const;
  // The layout of a tensor argument; null for any other.
  [[nodiscard]] const Layout* layout(size_t position) const;
  [[nodiscard]] const Layout& result() const { return graph_.layout(node_.results[0]); }
  [[nodiscard]] bool gives(c10::ScalarType dtype) const { return result().dtype == dtype; }
  // A bfloat16 result is computed in float32 and rounded at the end, as ATen's is.
  [[nodiscard]] bool gives_floats() const {
    return gives(c10::kFloat) || gives(c10::kDouble) || gives(c10::kBFloat16);
  }
  // Whether the first two operands have one floating type, in which steps then compare them.
  bool compares_floats();
  [[nodiscard]] bool all_operands_are(c10::ScalarType dtype) const;

  // Runs over the rows of the first operand, if it has the result's dtype and `dim` is its last
  // dimension.
  bool over_rows(int64_t dim);
  // Says that the result holds one number for each row.
  void result_is_per_row();

  // The whole form of a sum or a mean over any dimensions.
  bool sum_across(bool mean);

  std::optional<FusedForm> finish() &&;

 private:
  Term term(const Argument& argument);

  const Graph& graph_;
  const Node& node_;
  FusedForm form_;
  bool valid_ = true;
  bool may_broadcast_ = true;
};

}  // namespace firesteel
