// Derivatives of sums, norms, pooling and losses.
#include <ATen/core/Reduction.h>

#include <limits>
#include <numeric>

#include "ops/convolutions.h"
#include "ops/derivation.h"
#include "ops/derivatives/installed_torch.h"
#include "ops/families.h"

namespace firesteel {
namespace {

// Where eager divides after it has expanded, each element has memory of its own.
bool spread_evenly(Derivation& d, const c10::DimVector& kept, bool restrides = false) {
  const std::optional<bool> is_view = mean_expands_last();
  return is_view && d.give(0, [&] {
    const Layout& input = d.layout(0);
    const int64_t count = input.numel() / d.result_layout().numel();
    const Expr g = d.gradient().reshape(kept);
    const Expr share = g / count;
    Expr shares = (*is_view && restrides ? share.contiguous() : share).expand(input.sizes);
    if (*is_view || d.is_reordered(0)) return shares;
    if (restrides) return shares.contiguous();
    // The division that eager makes is here only for its layout. Nothing reads it.
    return shares.laid_out((g.expand(input.sizes) / count).layout());
  });
}

template <bool Mean>
bool sum(Derivation& d) {
  const std::optional<c10::DimVector> kept = kept_sizes(d.forward, d.node);
  if (!kept) return false;
  const Layout& input = d.layout(0);
  if (!Mean) return d.give(0, [&] { return d.gradient().reshape(*kept).expand(input.sizes); });
  return spread_evenly(d, *kept);
}

template <bool Log>
bool softmax(Derivation& d) {
  if (!d.constant("dim").isInt() || d.layout(0).rank() == 0) return false;
  return d.give_contiguous(0, [&] {
    const c10::DimVector dim = {d.constant("dim").toInt()};
    const Expr g = d.gradient(), y = d.result();
    if (!Log) return y * (g - (g * y).sum(dim));
    const Expr total = g.sum(dim);
    return g - y.call("exp") * total;
  });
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
  // Only along one row is the mean of equal numbers exact.
  if (Centers && (dims.size() > 1 || input.layout().strides.back() != 1)) x = x - x.mean(dims);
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

// ATen's backward takes the gradient and then the forward's arguments.
Expr by_backward_op(Derivation& d, const char* op, size_t count, const Layout& layout,
                    const Expr& last = {}) {
  std::vector<Expr> arguments = {d.gradient()};
  for (size_t i = 0; i < count; ++i) arguments.push_back(d.operand(i));
  if (last) arguments.push_back(last);
  return d.builder.call_giving(op, arguments, {layout})[0];
}

Layout like_the_image(const Derivation& d) { return image_gradient_layout(d.forward, d.node, 0); }

bool max_pool(Derivation& d) {
  return d.give(0, [&] {
    return by_backward_op(d, "max_pool2d_with_indices_backward", 6, like_the_image(d), d.result(1));
  });
}

bool average_pool(Derivation& d) {
  return d.give(0, [&] { return by_backward_op(d, "avg_pool2d_backward", 7, like_the_image(d)); });
}

bool adaptive_average_pool(Derivation& d) {
  const c10::DimVector& input = d.layout(0).sizes;
  const bool is_line = name_of(d.node).ends_with("1d");
  const int64_t area = (is_line ? 1 : input[input.size() - 2]) * input.back();
  // Eager takes a mean, and restrides it where the channels are last.
  if (d.result_layout().numel() * area == d.layout(0).numel())
    return spread_evenly(d, d.result_layout().sizes, d.layout(0).strides[1] == 1);
  return !is_line && d.give(0, [&] {
    return by_backward_op(d, "_adaptive_avg_pool2d_backward", 1, like_the_image(d));
  });
}

// Written as a comparison with the classes, it fuses with the softmax before it.
bool negative_log_likelihood(Derivation& d) {
  constexpr int64_t kExactInFloat = 1 << 24;
  const Layout& input = d.layout(0);
  const int64_t ignored = d.constant("ignore_index").toInt();
  if (d.is_tensor(2) || input.rank() != 2 || input.sizes[1] >= kExactInFloat ||
      std::abs(ignored) >= kExactInFloat) {
    const Layout layout = Layout::contiguous(input.sizes, input.dtype);
    return d.give(0,
                  [&] { return by_backward_op(d, "nll_loss_backward", 5, layout, d.result(1)); });
  }
  d.keep(0);
  return d.give_contiguous(0, [&] {
    const int64_t reduction = d.constant("reduction").toInt();
    const Expr target = d.operand(1).call("unsqueeze", {1}).converted();
    Expr g = reduction == at::Reduction::None ? d.gradient().call("unsqueeze", {1}) : d.gradient();
    if (reduction == at::Reduction::Mean) g = g / d.result(1);
    const Expr by_row = where(compare("eq", target, ignored), 0, -g);
    return where(compare("eq", target, d.builder.arange(input.sizes[1])), by_row, 0);
  });
}

Expr gradient_of_each_loss(Derivation& d) {
  const bool mean = d.constant("reduction").toInt() == at::Reduction::Mean;
  return mean ? d.gradient() / d.layout(0).numel() : d.gradient();
}

bool squared_error(Derivation& d) {
  if (d.layout(0).sizes != d.layout(1).sizes) return false;
  const Expr each = gradient_of_each_loss(d) * 2;
  Expr g = (d.operand(0) - d.operand(1)) * each;
  d.give_contiguous(0, [&] { return g; });
  return d.give_contiguous(1, [&] { return -g; });
}

bool logistic_loss(Derivation& d) {
  const std::optional<bool> has_two_terms = logistic_loss_has_two_terms();
  if (d.is_tensor(2) || d.is_tensor(3) || !has_two_terms) return false;
  const Expr g = gradient_of_each_loss(d), x = d.operand(0), target = d.operand(1);
  d.give(0, [&] {
    if (!*has_two_terms) return (x.call("sigmoid") - target) * g;
    return (x.call("sigmoid") * (-target + 1) - (-x).call("sigmoid") * target) * g;
  });
  return d.give(1, [&] { return -x * g; });
}

}  // namespace

void add_reduction_derivatives(OpTable& table) {
  constexpr auto kRule = &OpInfo::derive;
  table.set(kRule, "sum", sum<false>);
  table.set(kRule, "mean", sum<true>);
  table.set(kRule, "softmax _softmax _safe_softmax", softmax<false>);
  table.set(kRule, "log_softmax _log_softmax", softmax<true>);
  table.set(kRule, "layer_norm", normalize<true>);
  table.set(kRule, "rms_norm", normalize<false>);
  table.set(kRule, "native_batch_norm", batch_norm);
  table.set(kRule, "max_pool2d_with_indices", max_pool);
  table.set(kRule, "avg_pool2d", average_pool);
  table.set(kRule, "adaptive_avg_pool1d adaptive_avg_pool2d", adaptive_average_pool);
  table.set(kRule, "nll_loss_forward", negative_log_likelihood);
  table.set(kRule, "mse_loss", squared_error);
  table.set(kRule, "binary_cross_entropy_with_logits", logistic_loss);
}

}  // namespace firesteel
