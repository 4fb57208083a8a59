// Layer norm, RMS norm and batch norm.
#include <cfloat>
#include <limits>
#include <numeric>

#include "ops/family.h"
#include "ops/images.h"

namespace firesteel {
namespace {

using enum OpClass;
using enum Primitive;

bool normalized(const Graph& graph, const Node& node, Layout& result) {
  const Layout& input = *graph.layout(node.arguments[0]);
  const c10::DimVector shape = node.arguments[1].constant.toDimVector();
  for (size_t i = 2; i < node.arguments.size(); ++i) {
    const Layout* parameter = graph.layout(node.arguments[i]);
    if (parameter != nullptr && parameter->sizes != shape) return false;
  }
  return shape.size() <= input.sizes.size() &&
         std::equal(shape.rbegin(), shape.rend(), input.sizes.rbegin()) &&
         contiguous(input.sizes, result);
}

bool over_normalized_shape(LoopBuilder& b) {
  const c10::IValue& shape = b.argument("normalized_shape")->constant;
  return shape.isList() && shape.toListRef().size() == 1 && b.over_rows(-1);
}

Term with_affine(LoopBuilder& b, Term x) {
  if (b.argument("weight") != nullptr) x = b.emit(Mul, x, b.operand("weight"));
  return b.argument("bias") != nullptr ? b.emit(Add, x, b.operand("bias")) : x;
}

Term layer_norm(LoopBuilder& b) {
  if (!over_normalized_shape(b)) return {};
  return with_affine(b, b.emit(Standardize, b.operand(0), b.operand("eps")));
}

Term rms_norm(LoopBuilder& b) {
  if (!over_normalized_shape(b)) return {};
  const Term x = b.operand(0);
  const Term epsilon =
      b.operand("eps", b.result().dtype == c10::kDouble ? DBL_EPSILON : FLT_EPSILON);
  const Term power = b.emit(RowMean, b.emit(Mul, x, x));
  return with_affine(b, b.emit(Mul, x, b.emit(Rsqrt, b.emit(Add, power, epsilon))));
}

// The statistics are computed again. A row is in the cache anyway, so that costs less than memory.
template <bool Centers>
bool normalize(Derivation& d) {
  c10::DimVector dims(d.constant("normalized_shape").toListRef().size());
  std::iota(dims.begin(), dims.end(), -std::ssize(dims));
  const c10::IValue given = d.constant("eps");
  const double epsilon = given.isDouble()                 ? given.toDouble()
                         : d.builder.dtype == c10::kFloat ? std::numeric_limits<float>::epsilon()
                                                          : std::numeric_limits<double>::epsilon();
  const Expr g = d.gradient(), input = d.operand(0), weight = d.operand(2);
  Expr x = Centers ? input - input.mean(dims) : input;
  // Only along one row, on the CPU, is the mean of equal numbers exact.
  if (Centers &&
      (dims.size() > 1 || input.layout().strides.back() != 1 || !d.builder.device.is_cpu()))
    x = x - x.mean(dims);
  const Expr scale = ((x * x).mean(dims) + epsilon).call("rsqrt");
  const Expr unit = x * scale;
  d.give(0, [&] {
    const Expr weighted = weight ? g * weight : g;
    const Expr across = weighted - unit * (weighted * unit).mean(dims);
    if (!Centers) return across * scale;
    const Expr whole = (across - weighted.mean(dims)) * scale;
    return d.is_reordered(0) ? whole : whole.contiguous();
  });
  d.give(2, [&] { return g * unit; });
  if (Centers) d.keep(3);
  return !Centers || d.give(3, [&] { return d.gradient(); });
}

// These two are what a layer norm comes to under a transform of torch.func.
bool is_over_plain_rows(GraphBuilder& b, const Node& node, size_t input) {
  return node.arguments[input + 1].constant.toListRef().size() == 1 &&
         b.operand(node, input).layout().is_contiguous();
}

bool layer_norm_with_statistics(GraphBuilder& b, const Node& node) {
  if (!is_over_plain_rows(b, node, 0)) return false;
  b.dtype = at::toOpMathType(b.dtype);
  const auto operand = [&](size_t position) { return b.operand(node, position).converted(); };
  const c10::DimVector last = {-1};
  const Expr input = operand(0), weight = operand(2), bias = operand(3);
  Expr x = input - b.define_rounded("mean.dim", {input, last, true}, node.results[1]);
  if (!b.device.is_cpu()) x = x - x.mean(last);
  const Expr scale = b.define_rounded("rsqrt", {(x * x).mean(last) + operand(4)}, node.results[2]);
  const Expr weighted = weight ? x * scale * weight : x * scale;
  b.define_rounded("add.Tensor", {weighted, bias ? bias : Expr(0)}, node.results[0]);
  return true;
}

bool layer_norm_backward(GraphBuilder& b, const Node& node) {
  const Layout input = b.operand(node, 1).layout();
  if (!is_over_plain_rows(b, node, 1) || input.rank() < 2) return false;
  b.dtype = at::toOpMathType(b.dtype);
  const auto operand = [&](size_t position) { return b.operand(node, position).converted(); };
  const c10::DimVector last = {-1};
  c10::DimVector rows(input.rank() - 1), column = input.sizes;
  std::iota(rows.begin(), rows.end(), 0);
  column.back() = 1;
  const Expr mean = operand(3).reshape(column), scale = operand(4).reshape(column);
  const Expr g = operand(0).contiguous(), weight = operand(5), unit = (operand(1) - mean) * scale;
  if (node.results[1] != kNoValue)
    b.define_rounded("sum.dim_IntList", {g * unit, rows}, node.results[1]);
  if (node.results[2] != kNoValue) b.define_rounded("sum.dim_IntList", {g, rows}, node.results[2]);
  if (node.results[0] == kNoValue) return true;
  const Expr weighted = weight ? g * weight : g;
  const Expr across = weighted - unit * (weighted * unit).mean(last);
  b.define_rounded("mul.Tensor", {across - weighted.mean(last), scale}, node.results[0]);
  return true;
}

bool batch_norm(const Graph& graph, const Node& node, Layout& result) {
  const Layout& input = *graph.layout(node.arguments[0]);
  if (!has_channels_first(input)) return false;
  for (size_t i = 1; i <= 4; ++i) {
    const Layout* parameter = graph.layout(node.arguments[i]);
    if (parameter != nullptr && parameter->numel() != input.sizes[1]) return false;
  }
  // With one channel or one pixel, the result has the strides of channels last.
  return !input.is_channels_last() && contiguous(input.sizes, result);
}

bool batch_norm(Derivation& d) {
  const std::vector<bool> wanted = {d.wants(0), d.wants(1), d.wants(2)};
  std::vector<Layout> layouts(3);
  for (size_t i = 0; i < 3; ++i) {
    if (wanted[i]) layouts[i] = i == 0 ? d.result_layout() : gradient_layout(d.layout(i));
  }
  const bool training = d.constant("training").toBool();
  const auto gradients = d.builder.call_giving(
      "native_batch_norm_backward",
      {d.gradient(), d.operand(0), d.operand(1), training ? Expr() : d.operand(3),
       training ? Expr() : d.operand(4), training ? d.result(1) : Expr(),
       training ? d.result(2) : Expr(), training, d.operand("eps"), Expr::of_constant(wanted)},
      layouts);
  for (size_t i = 0; i < 3; ++i) d.give(i, [&] { return gradients[i]; });
  return true;
}

// The arithmetic of batch norm, on vectors with one number for each channel.
class ByChannel {
 public:
  explicit ByChannel(const Expr& input) : layout_(input.layout()) {
    for (int64_t dim = 0; dim < layout_.rank(); ++dim) {
      if (dim != 1) others.push_back(dim);
    }
    count = layout_.numel() / layout_.sizes[1];
  }

  [[nodiscard]] Expr spread(const Expr& vector) const {
    GraphBuilder& b = *vector.builder();
    Layout view = vector.layout();
    view.sizes.resize(layout_.rank() - 1, 1);
    view.strides.resize(layout_.rank() - 1, 1);
    const ValueId result = b.graph.add_tensor(view, 0, b.graph.storage(vector.value()));
    b.define("view", {vector, view.sizes}, result);
    return b.value(result);
  }

  // A vector from the op, which also gives `result` if there is one.
  Expr give(GraphBuilder& b, const char* op, const std::vector<Expr>& arguments,
            ValueId result) const {
    if (result == kNoValue) result = b.new_result(b.contiguous({layout_.sizes[1]}));
    return b.define_rounded(op, arguments, result);
  }

  c10::DimVector others;
  int64_t count;

 private:
  Layout layout_;
};

// A weighted sum, as in ATen. `lerp` would turn infinity into NaN.
void move_towards(GraphBuilder& b, const Expr& running, const Expr& now, double momentum) {
  if (!running) return;
  const Expr added = now * momentum;
  b.define("copy_", {running, running.converted() * (1 - momentum) + added}, running.value());
  b.graph.nodes.back().keeps_version = true;
}

// Each pass over the input widens it for itself, so that half precision crosses memory as it is.
bool batch_norm(GraphBuilder& b, const Node& node) {
  const auto operand = [&](size_t position) { return b.operand(node, position).converted(); };
  const ByChannel channels(b.operand(node, 0));
  const bool training = node.arguments[5].constant.toBool(),
             gives_statistics = node.results.size() == 3;
  // Without an epsilon, ATen has a rule of its own for a variance of zero.
  if (channels.count == 1 || node.arguments[7].constant.toDouble() < FLT_MIN) return false;
  if (gives_statistics && !training) {
    const auto unused = std::span(node.results).subspan(1);
    if (std::ranges::any_of(unused, [&](ValueId v) { return b.graph.layout(v).numel() > 0; }))
      return false;
    for (const ValueId value : unused) {
      b.empty(Layout(b.graph.layout(value)));
      b.rename_last_result(value);
    }
  }
  b.dtype = at::toOpMathType(b.dtype);
  const auto statistic = [&](size_t index, const char* op, const std::vector<Expr>& arguments) {
    return channels.give(b, op, arguments,
                         gives_statistics && training ? node.results[index] : kNoValue);
  };
  const Expr mean = training ? statistic(1, "mean.dim", {operand(0), channels.others}) : operand(3);
  Expr variance = training ? Expr() : operand(4);
  if (training) {
    const Expr deviation = operand(0) - channels.spread(mean);
    variance = (deviation * deviation).call("mean.dim", {channels.others});
    const auto count = static_cast<double>(channels.count);
    const double momentum = node.arguments[6].constant.toDouble();
    move_towards(b, b.operand(node, 3), mean, momentum);
    move_towards(b, b.operand(node, 4), variance * (count / (count - 1)), momentum);
  }
  const Expr inverse = statistic(2, "rsqrt", {variance + operand(7)});
  const Expr weight = operand(1), bias = operand(2);
  const Expr scale = weight ? inverse * weight : inverse;
  const Expr shift = channels.spread(bias ? bias - mean * scale : -(mean * scale));
  b.define_rounded("add.Tensor", {operand(0) * channels.spread(scale), shift}, node.results[0]);
  return true;
}

bool batch_norm_backward(GraphBuilder& b, const Node& node) {
  if (!node.arguments[7].constant.toBool()) return false;
  b.dtype = at::toOpMathType(b.dtype);
  const auto operand = [&](size_t position) { return b.operand(node, position).converted(); };
  const Expr weight = operand(2), mean = operand(5), inverse = operand(6);
  const ByChannel channels(b.operand(node, 1));
  const auto total = [&](const Expr& x, ValueId result) {
    return channels.give(b, "sum.dim_IntList", {x, channels.others}, result);
  };
  // Each of the two passes computes this for itself.
  const auto unit = [&] { return (operand(1) - channels.spread(mean)) * channels.spread(inverse); };
  const Expr g = operand(0), weighted = g * unit();
  const Expr by_bias = total(g, node.results[2]), by_weight = total(weighted, node.results[1]);
  if (node.results[0] == kNoValue) return true;
  const Expr scale = channels.spread(weight ? inverse * weight : inverse);
  const Expr shift = channels.spread(by_bias / channels.count),
             slope = channels.spread(by_weight / channels.count);
  const Expr centered = operand(0) - shift;
  b.define_rounded("mul.Tensor", {centered - unit() * slope, scale}, node.results[0]);
  return true;
}

}  // namespace

Rows normalization_rows() {
  return {
      {.names = "layer_norm",
       .op_class = Total,
       .layout = normalized,
       .derive = normalize<true>,
       .precision = Precision::Full,
       .loop = layer_norm},
      {.names = "native_layer_norm",
       .op_class = Total,
       .precision = Precision::Own,
       .lower = layer_norm_with_statistics},
      {.names = "native_layer_norm_backward",
       .op_class = Total,
       .precision = Precision::Own,
       .lower = layer_norm_backward},
      {.names = "rms_norm",
       .op_class = Total,
       .layout = normalized,
       .derive = normalize<false>,
       .precision = Precision::Full,
       .loop = rms_norm},
      {.names = "batch_norm",
       .op_class = Total,
       .updates_statistics = true,
       .keeps_order = true,
       .layout = batch_norm,
       .precision = Precision::Own,
       .lower = batch_norm},
      {.names = "native_batch_norm",
       .op_class = Total,
       .updates_statistics = true,
       .derive = batch_norm,
       .precision = Precision::Own,
       .lower = batch_norm},
      {.names = "native_batch_norm_backward",
       .op_class = Total,
       .precision = Precision::Own,
       .lower = batch_norm_backward},
      {.names = "instance_norm",
       .op_class = Total,
       .updates_statistics = true,
       .keeps_order = true,
       .is_always_opened = true},
  };
}

}  // namespace firesteel
