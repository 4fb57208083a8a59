// Ops restated as ones that fuse. The tensors here are plain, and of one floating dtype.
#include <cfloat>
#include <numeric>

#include "ops/families.h"
#include "ops/graph_builder.h"

namespace firesteel {
namespace {

// Each part is written in place by the loop that computes it.
template <bool Stacks>
bool join(GraphBuilder& b, const Node& node) {
  const Layout layout = b.graph.layout(node.results[0]);
  if (!node.arguments[1].constant.isInt() || b.dtype != c10::kFloat) return false;
  const int64_t dim = c10::maybe_wrap_dim(node.arguments[1].constant.toInt(), layout.rank());
  b.empty(layout);
  b.rename_last_result(node.results[0]);
  const Expr whole = b.value(node.results[0]);
  int64_t start = 0;
  for (const ValueId part : node.arguments[0].values) {
    if (b.graph.layout(part).numel() == 0) continue;
    Layout place = layout;
    place.offset += start * layout.strides[dim];
    if (Stacks) {
      place.sizes.erase(place.sizes.begin() + dim);
      place.strides.erase(place.strides.begin() + dim);
    } else {
      place.sizes[dim] = b.graph.layout(part).sizes[dim];
    }
    const int64_t length = Stacks ? 1 : place.sizes[dim];
    const ValueId view = b.graph.add_tensor(std::move(place), 0, whole.value());
    if (Stacks) {
      b.define("select.int", {whole, dim, start}, view);
    } else {
      b.define("narrow", {whole, dim, start, length}, view);
    }
    b.define("copy_", {b.value(view), b.value(part)}, view);
    start += length;
  }
  return true;
}

// A reshape that has to copy.
bool reshape(GraphBuilder& b, const Node& node) {
  const ValueId result = node.results[0];
  const Expr source = b.operand(node, 0);
  const Layout layout = b.graph.layout(result);
  if (b.graph.storage(result) != result || result == source.value() || b.dtype != c10::kFloat ||
      !layout.is_contiguous())
    return false;
  b.empty(layout);
  b.rename_last_result(result);
  const ValueId view = b.graph.add_tensor(Layout::contiguous(source.sizes(), b.dtype), 0, result);
  b.define("view", {b.value(result), source.sizes()}, view);
  b.define("copy_", {b.value(view), source}, view);
  return true;
}

bool global_average(GraphBuilder& b, const Node& node) {
  const c10::DimVector sizes = b.graph.layout(node.results[0]).sizes;
  if (sizes.back() != 1 || sizes[sizes.size() - 2] != 1 || b.dtype != c10::kFloat) return false;
  b.define("mean.dim", {b.operand(node, 0), c10::DimVector{-2, -1}, true}, node.results);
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

  // A loop over short planes would spend its time between them.
  [[nodiscard]] bool pays() const {
    constexpr int64_t kShortestPlane = 32;
    return layout_.dtype == c10::kFloat &&
           (layout_.strides[1] == 1 || count / layout_.sizes[0] >= kShortestPlane);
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

  c10::DimVector others;
  int64_t count;

 private:
  Layout layout_;
};

// A weighted sum, as in ATen. `lerp` would turn infinity into NaN.
void move_towards(GraphBuilder& b, const Expr& running, const Expr& now, double momentum) {
  if (!running) return;
  const Expr added = now * momentum;
  b.define("copy_", {running, running * (1 - momentum) + added}, running.value());
  b.graph.nodes.back().keeps_version = true;
}

bool batch_norm(GraphBuilder& b, const Node& node) {
  const auto operand = [&](size_t position) { return b.operand(node, position); };
  const Expr input = operand(0), weight = operand(1), bias = operand(2);
  const ByChannel channels(input);
  const bool training = node.arguments[5].constant.toBool(),
             gives_statistics = node.results.size() == 3;
  // Without an epsilon, ATen has a rule of its own for a variance of zero.
  if (!channels.pays() || channels.count == 1 || node.arguments[7].constant.toDouble() < FLT_MIN)
    return false;
  if (gives_statistics && !training) {
    const auto unused = std::span(node.results).subspan(1);
    if (std::ranges::any_of(unused, [&](ValueId v) { return b.graph.layout(v).numel() > 0; }))
      return false;
    for (const ValueId value : unused) {
      b.empty(Layout(b.graph.layout(value)));
      b.rename_last_result(value);
    }
  }
  const auto per_channel = [&](size_t index) {
    if (gives_statistics && training) return node.results[index];
    return b.new_result(Layout::contiguous({input.sizes()[1]}, b.dtype));
  };
  Expr mean = operand(3), variance = operand(4);
  if (training) {
    mean = b.value(per_channel(1));
    b.define("mean.dim", {input, channels.others}, mean.value());
    const Expr deviation = input - channels.spread(mean);
    variance = (deviation * deviation).call("mean.dim", {channels.others});
    const auto count = static_cast<double>(channels.count);
    const double momentum = node.arguments[6].constant.toDouble();
    move_towards(b, operand(3), mean, momentum);
    move_towards(b, operand(4), variance * (count / (count - 1)), momentum);
  }
  const Expr spread = variance + operand(7), inverse = b.value(per_channel(2));
  b.define("rsqrt", {spread}, inverse.value());
  const Expr scale = weight ? inverse * weight : inverse;
  const Expr shift = channels.spread(bias ? bias - mean * scale : -(mean * scale));
  b.define("add.Tensor", {input * channels.spread(scale), shift}, node.results[0]);
  return true;
}

bool batch_norm_backward(GraphBuilder& b, const Node& node) {
  const auto operand = [&](size_t position) { return b.operand(node, position); };
  const Expr g = operand(0), input = operand(1), weight = operand(2), mean = operand(5),
             inverse = operand(6);
  const ByChannel channels(input);
  if (!channels.pays() || !node.arguments[7].constant.toBool()) return false;
  const auto total = [&](const Expr& x, ValueId result) {
    if (result == kNoValue) result = b.new_result(Layout::contiguous({input.sizes()[1]}, b.dtype));
    b.define("sum.dim_IntList", {x, channels.others}, result);
    return b.value(result);
  };
  // Each of the two passes computes this for itself.
  const auto unit = [&] { return (input - channels.spread(mean)) * channels.spread(inverse); };
  const Expr by_bias = total(g, node.results[2]), by_weight = total(g * unit(), node.results[1]);
  if (node.results[0] == kNoValue) return true;
  const Expr scale = channels.spread(weight ? inverse * weight : inverse);
  const Expr shift = channels.spread(by_bias / channels.count),
             slope = channels.spread(by_weight / channels.count);
  b.define("mul.Tensor", {g - shift - unit() * slope, scale}, node.results[0]);
  return true;
}

}  // namespace

void add_lowering_rules(OpTable& table) {
  constexpr auto kRule = &OpInfo::lower;
  table.set(kRule, "cat concat concatenate", join<false>);
  table.set(kRule, "stack", join<true>);
  table.set(kRule, "reshape flatten", reshape);
  table.set(kRule, "adaptive_avg_pool2d", global_average);
  table.set(kRule, "batch_norm native_batch_norm", batch_norm);
  table.set(kRule, "native_batch_norm_backward", batch_norm_backward);
}

}  // namespace firesteel
