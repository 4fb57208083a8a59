// Nodes restated as work for a kernel. A form says what is computed: sizes, strides, dtypes and
// arithmetic. Whether that pays on a device, and how it is done there, is for the target to say.
// All the tensors of a form are readable, not empty, and on one device.
#pragma once

#include <optional>
#include <variant>

#include "ops/formula.h"

namespace firesteel {

// A formula for each element, or each row, of a domain.
struct LoopForm {
  Formula formula;
  c10::ScalarType precision;  // The dtype of its arithmetic.
  c10::DimVector domain;      // Rows lie along the last size.
  c10::DimVector reshaped;  // If not empty, the sizes under which the domain addresses the result.
  bool needs_rows = false;
  // If set, the result is this factor times the formula's sum where `reshaped` has size 1.
  std::optional<double> sum_factor;
};

// A strided matrix, or a batch of them, within a value.
struct MatrixView {
  ValueId value = kNoValue;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  c10::DimVector batch_strides;

  static MatrixView of(const Graph& graph, ValueId value, c10::IntArrayRef batch);
};

// out = epilogue(left @ right), for each matrix of a batch.
struct ProductForm {
  c10::DimVector batch;
  int64_t m = 0, n = 0, k = 0;
  MatrixView left, right, out;
  Formula epilogue;  // Over the sizes of `out`'s value.
  // If set, the right operand has four bits to a weight, in the order of its device's packing op.
  // These are [k / group][n][scale, zero], and a weight is (bits - 8) * scale + zero.
  ValueId scales = kNoValue;
  int64_t group = 0;
};

// out = softmax(scores(query @ key^T)) @ value, for each of batch x heads. A query that may see no
// key gives zeros.
struct AttentionForm {
  int64_t batch = 0, heads = 0, heads_per_key = 1;
  int64_t queries = 0, keys = 0, depth = 0, value_depth = 0;
  MatrixView query, key, value, out;
  Formula scores;       // Over batch x heads x queries x keys.
  bool causal = false;  // A query sees no later key.
  // If set, bools over the same sizes. Where they are false, nothing of a key and its value counts.
  ValueId seen = kNoValue;
  // The backward reads `out` and its gradient, and writes the other three.
  struct Gradients {
    MatrixView out, query, key, value;
  };
  std::shared_ptr<const Gradients> gradients;
};

// In one to three dimensions. For a gradient, the values keep the names that they have in the
// forward op. A transposed convolution is the gradient of an input, with a bias.
struct ConvolutionForm {
  enum class Kind : uint8_t { Forward, InputGradient, WeightGradient, MaxPool };
  Kind kind;
  c10::ScalarType dtype;
  ValueId input, weight = kNoValue, bias = kNoValue, output;
  // Slices, rows and columns, of which a line or an image lacks the first. The padding is that
  // before the image; the output's size tells the rest.
  using Axes = std::array<int64_t, 3>;
  Axes window, stride, dilation, padding;
  int64_t groups = 1;
  Formula epilogue;  // Over the sizes of the output.

  [[nodiscard]] int64_t taps() const { return window[0] * window[1] * window[2]; }
  [[nodiscard]] ValueId written() const {
    return kind == Kind::InputGradient ? input : kind == Kind::WeightGradient ? weight : output;
  }
};

// Whole rows of a table, picked by their numbers or added to. All its tensors are contiguous. It is
// the one form that may raise: for a number that is no row's, the node's own op has to run.
struct RowsForm {
  ValueId table;  // Absent for zeros.
  ValueId numbers;
  ValueId added;  // If absent, the rows are picked. Otherwise the result is the whole table.
  ValueId out;
  int64_t rows, width;
  bool counts_from_end = false;  // For a negative number.
  int64_t skipped = -1;
  std::shared_ptr<const Node> node;
};

// Each pixel of an image is a weighted sum of another image's, along each axis by itself.
struct ResampleForm {
  struct Term {
    int64_t to, from;
    float weight;
  };
  ValueId input, output;
  std::array<std::vector<Term>, 2> terms;  // Of the rows, and of the columns.
};

using Form =
    std::variant<LoopForm, ProductForm, AttentionForm, ConvolutionForm, RowsForm, ResampleForm>;

// The first of the node's forms that is wanted. Most ops that have any have one.
std::optional<Form> find_form(const Graph& graph, const Node& node,
                              c10::function_ref<bool(const Form&)> is_wanted);

// Whether a form on that device can have the value as a tensor.
bool suits_form(const Graph& graph, ValueId value, c10::Device device);

// All that the form reads or writes.
using Values = c10::SmallVector<ValueId, 8>;
Values values_of(const ProductForm& form);
Values values_of(const AttentionForm& form);
Values values_of(const ConvolutionForm& form);
Values values_of(const RowsForm& form);
inline Values values_of(const ResampleForm& form) { return {form.input, form.output}; }

}  // namespace firesteel
