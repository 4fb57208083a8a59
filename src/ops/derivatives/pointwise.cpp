#include <numbers>

#include "ops/derivation.h"
#include "ops/derivatives/installed_torch.h"
#include "ops/families.h"

namespace firesteel {
namespace {

template <auto F>
bool from_input(Derivation& d) {
  return d.give(0, [&] { return F(d.gradient(), d.operand(0)); });
}

Expr scaled(Derivation& d, const Expr& x, std::string_view factor) {
  const c10::IValue constant = d.constant(factor);
  const bool is_one = constant.isScalar() && constant.toScalar().equal(1);
  return is_one || find_argument(d.node, factor) == nullptr ? x : x * d.operand(factor);
}

template <bool Subtracts, size_t Left = 0>
bool sum_with_alpha(Derivation& d) {
  d.give(Left, [&] { return d.gradient(); });
  return d.give(1 - Left,
                [&] { return scaled(d, Subtracts ? -d.gradient() : d.gradient(), "alpha"); });
}

bool negate(Derivation& d) {
  return d.give(0, [&] { return -d.gradient(); });
}

bool multiply(Derivation& d) {
  d.give(0, [&] { return d.gradient() * d.operand(1); });
  return d.give(1, [&] { return d.gradient() * d.operand(0); });
}

bool divide(Derivation& d) {
  if (!d.constant("rounding_mode").isNone()) return false;
  d.give(0, [&] { return d.gradient() / d.operand(1); });
  return d.give(1, [&] { return -d.gradient() * (d.operand(0) / d.operand(1) / d.operand(1)); });
}

bool power(Derivation& d) {
  const c10::IValue exponent = d.constant("exponent");
  if (!(exponent.isInt() || exponent.isDouble()) || exponent.toScalar().equal(0)) return false;
  const double n = exponent.toScalar().toDouble();
  return d.give(0, [&] {
    const Expr x = d.operand(0);
    return d.gradient() * ((n == 2 ? x : x.call("pow.Tensor_Scalar", {n - 1})) * n);
  });
}

// Equal operands share the gradient.
template <bool Larger>
bool extremum(Derivation& d) {
  for (const size_t side : {0, 1}) {
    d.give(side, [&] {
      const Expr a = d.operand(0), b = d.operand(1), g = d.gradient();
      return where(compare(Larger == (side == 0) ? "lt" : "gt", a, b), 0,
                   where(compare("eq", a, b), g / 2, g));
    });
  }
  return true;
}

bool clamp(Derivation& d) {
  const std::optional<bool> inclusive = passes_at_bounds();
  if (d.node.op.schema().overload_name() == "Tensor" || !inclusive) return false;
  return d.give(0, [&] {
    const Expr x = d.operand(0), low = d.operand("min"), high = d.operand("max");
    Expr g = d.gradient();
    if (low) g = where(compare(*inclusive ? "ge" : "gt", x, low), g, 0);
    return high ? where(compare(*inclusive ? "le" : "lt", x, high), g, 0) : g;
  });
}

// ATen's own ops for these have eager's second derivatives, which no formula gives at the corners.
bool hardtanh(Derivation& d) {
  return d.give(0, [&] {
    return d.gradient().call("hardtanh_backward", {d.operand(0), d.operand(1), d.operand(2)});
  });
}

bool leaky_relu(Derivation& d) {
  return d.give(0, [&] {
    return d.gradient().call("leaky_relu_backward", {d.operand(0), d.operand(1), false});
  });
}

bool softplus(Derivation& d) {
  return d.give(0, [&] {
    return d.gradient().call("softplus_backward", {d.operand(0), d.operand(1), d.operand(2)});
  });
}

Expr exact_gelu(const Expr& g, const Expr& x) {
  constexpr double kRootHalf = std::numbers::sqrt2 / 2;
  const Expr cumulative = (x * kRootHalf).call("erf") * 0.5 + 0.5;
  const Expr density = (x * x * -0.5).call("exp") * (std::numbers::inv_sqrtpi * kRootHalf);
  return g * (x * density + cumulative);
}

Expr tanh_gelu(const Expr& g, const Expr& x) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi, kCubic = 0.044715;
  const Expr square = x * x;
  const Expr t = (x * (square * (kScale * kCubic) + kScale)).call("tanh");
  const Expr half_slope = square * (1.5 * kScale * kCubic) + 0.5 * kScale;
  return g * (x * (1 - t * t) * half_slope + (t * 0.5 + 0.5));
}

bool gelu(Derivation& d) {
  return d.constant("approximate").toStringView() == "tanh" ? from_input<tanh_gelu>(d)
                                                            : from_input<exact_gelu>(d);
}

bool add_scaled_product(Derivation& d) {
  d.give(0, [&] { return d.gradient(); });
  d.give(1, [&] { return d.gradient() * scaled(d, d.operand(2), "value"); });
  return d.give(2, [&] { return d.gradient() * scaled(d, d.operand(1), "value"); });
}

bool lerp(Derivation& d) {
  d.give(0, [&] {
    const Expr weight = d.operand(2);
    if (d.is_tensor(2)) return d.gradient() * (1 - weight);
    if (weight.value() == kNoValue)
      return d.gradient() * (1 - d.constant("weight").toScalar().toDouble());
    return d.gradient() * (d.builder.zeros({}) + 1 - weight);
  });
  d.give(1, [&] { return d.gradient() * d.operand(2); });
  return d.give(2, [&] { return d.gradient() * (d.operand(1) - d.operand(0)); });
}

bool choose(Derivation& d) {
  if (d.layout(0).dtype != c10::kBool) return false;
  d.give(1, [&] { return where(d.operand(0), d.gradient(), 0); });
  return d.give(2, [&] { return where(d.operand(0), 0, d.gradient()); });
}

bool masked_fill(Derivation& d) {
  d.give_contiguous(0, [&] { return where(d.operand(1), 0, d.gradient()); });
  return d.give(2, [&] { return where(d.operand(1), d.gradient(), 0); });
}

// A formula of the gradient g and of the op's input x, or its result y.
#define FIRESTEEL_OF_X(formula)                      \
  [](Derivation& d) {                                \
    return d.give(0, [&] {                           \
      const Expr g = d.gradient(), x = d.operand(0); \
      return formula;                                \
    });                                              \
  }
#define FIRESTEEL_OF_Y(formula)                    \
  [](Derivation& d) {                              \
    return d.give(0, [&] {                         \
      const Expr g = d.gradient(), y = d.result(); \
      return formula;                              \
    });                                            \
  }

Expr silu(const Expr& g, const Expr& x) {
  const Expr s = x.call("sigmoid");
  return g * s * (x * (1 - s) + 1);
}

}  // namespace

void add_pointwise_derivatives(OpTable& table) {
  const std::pair<std::string_view, bool (*)(Derivation&)> rules[] = {
      {"add", sum_with_alpha<false>},
      {"sub subtract", sum_with_alpha<true>},
      {"rsub", sum_with_alpha<true, 1>},
      {"neg negative", negate},
      {"mul multiply", multiply},
      {"div divide true_divide", divide},
      {"pow", power},
      {"maximum", extremum<true>},
      {"minimum", extremum<false>},
      {"clamp clip clamp_min clamp_max", clamp},
      {"hardtanh", hardtanh},
      {"leaky_relu", leaky_relu},
      {"softplus", softplus},
      {"gelu", gelu},
      {"addcmul", add_scaled_product},
      {"lerp", lerp},
      {"where", choose},
      {"masked_fill", masked_fill},
      {"silu", from_input<silu>},
      {"hardswish", FIRESTEEL_OF_X(g.call("hardswish_backward", {x}))},
      {"square", FIRESTEEL_OF_X(g * (x * 2))},
      {"abs absolute", FIRESTEEL_OF_X(g * x.call("sgn"))},
      {"log", FIRESTEEL_OF_X(g / x)},
      {"log1p", FIRESTEEL_OF_X(g / (x + 1))},
      {"sin", FIRESTEEL_OF_X(g * x.call("cos"))},
      {"cos", FIRESTEEL_OF_X(g * -x.call("sin"))},
      {"erf", FIRESTEEL_OF_X((-(x * x)).call("exp") * (2 * std::numbers::inv_sqrtpi) * g)},
      {"relu6", FIRESTEEL_OF_X(g.call("hardtanh_backward", {x, 0, 6}))},
      {"hardsigmoid", FIRESTEEL_OF_X(g.call("hardsigmoid_backward", {x}))},
      {"relu", FIRESTEEL_OF_Y(g.call("threshold_backward", {y, 0}))},
      {"exp", FIRESTEEL_OF_Y(g * y)},
      {"expm1", FIRESTEEL_OF_Y(g * (y + 1))},
      {"sqrt", FIRESTEEL_OF_Y(g / (y * 2))},
      {"rsqrt", FIRESTEEL_OF_Y(g * -0.5 * y.call("pow.Tensor_Scalar", {3}))},
      {"reciprocal", FIRESTEEL_OF_Y(-g * (y * y))},
      {"tanh", FIRESTEEL_OF_Y(g * (1 - y * y))},
      {"sigmoid", FIRESTEEL_OF_Y(g * (1 - y) * y)},
  };
  for (const auto& [names, rule] : rules) table.set(&OpInfo::derive, names, rule);
}

}  // namespace firesteel
