// Nodes restated in the terms of our own kernels.
#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <vector>

#include "graph/graph.h"
#include "kernels/kernels.h"

namespace firesteel {

struct Term {
  enum class Kind : uint8_t { Invalid, Constant, Value, Step };
  Kind kind = Kind::Invalid;
  int32_t index = 0;  // A ValueId, or an earlier step of the same form.
  double constant = 0;

  Term() = default;
  Term(double number) : kind(Kind::Constant), constant(number) {}  // NOLINT
  Term(Kind kind, int32_t index) : kind(kind), index(index) {}
  [[nodiscard]] bool is(double number) const {
    return kind == Kind::Constant && constant == number;
  }
};

struct FormStep {
  kernels::StepKind kind;
  std::array<Term, 3> operands;
};

// Steps whose last one gives the node's result.
struct FusedForm {
  std::vector<FormStep> steps;
  c10::DimVector domain;    // The sizes that the steps run over; rows lie along the last.
  c10::DimVector reshaped;  // If not empty, the sizes under which the domain addresses the result.
  bool needs_rows = false;
  bool wide = false;  // They compute in float64, and not in float32.
  // If set, the result is this factor times the last step's sum where `reshaped` has size 1.
  std::optional<double> sum_factor;
};

// A strided matrix, or a batch of them, within a value.
struct MatrixView {
  ValueId value = kNoValue;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  c10::DimVector batch_strides;
};

// As kernels::Epilogue.
struct EpilogueForm {
  ValueId bias = kNoValue, scale = kNoValue, shift = kNoValue, residual = kNoValue;
  float low = -INFINITY, high = INFINITY;
  std::optional<kernels::StepKind> activation;
};

struct ProductForm {
  c10::DimVector batch;
  int64_t m = 0, n = 0, k = 0;
  MatrixView left, right, out;
  EpilogueForm epilogue;
};

// For a gradient, the values keep the names that they have in the forward op.
struct ConvolutionForm {
  enum class Kind : uint8_t {
    Forward,
    ByChannel,  // Depthwise or, with no weight, max pooling.
    InputGradient,
    WeightGradient,
  };
  Kind kind;
  ValueId input, weight = kNoValue, output;
  // Rows, then columns. The padding is that before the image; the output's size tells the rest.
  std::array<int64_t, 2> window, stride, dilation, padding;
  int64_t groups = 1;
  EpilogueForm epilogue;

  [[nodiscard]] ValueId written() const {
    return kind == Kind::InputGradient ? input : kind == Kind::WeightGradient ? weight : output;
  }
};

// softmax(scale * query @ key^T + mask) @ value, for each of batch x heads.
struct AttentionForm {
  int64_t batch = 0, heads = 0, heads_per_key = 1;
  int64_t queries = 0, keys = 0, depth = 0, value_depth = 0;
  MatrixView query, key, value, mask, out;
  // The backward reads `out` and its gradient, and writes the other three.
  struct Gradients {
    MatrixView out, query, key, value;
  };
  std::shared_ptr<const Gradients> gradients;
  bool boolean_mask = false;
  bool causal = false;
  float scale = 1;
};

std::optional<kernels::Element> element_of(c10::ScalarType dtype);

// The strides under which `layout` is read when it is broadcast to `sizes`.
c10::DimVector broadcast_strides(const Layout& layout, c10::IntArrayRef sizes);

// The sizes that a reduction leaves of its first operand, with each reduced dimension kept.
std::optional<c10::DimVector> kept_sizes(const Graph& graph, const Node& node);

std::optional<FusedForm> fused_form(const Graph& graph, const Node& node);
std::optional<ProductForm> product_form(const Graph& graph, const Node& node);
std::optional<AttentionForm> attention_form(const Graph& graph, const Node& node);
std::optional<ConvolutionForm> convolution_form(const Graph& graph, const Node& node);

}  // namespace firesteel
