// Sums, products, powers and extremes of elements.
#include <cmath>

#include "ops/family.h"
#include "ops/installed_torch.h"

namespace firesteel {
namespace {

using enum Primitive;

Term scaled(LoopBuilder& b, Term x, std::string_view factor_name) {
  const Term factor = b.operand(factor_name, 1);
  return factor.is(1) ? x : b.emit(Mul, x, factor);
}

Expr scaled(Derivation& d, const Expr& x, std::string_view factor) {
  const c10::IValue constant = d.constant(factor);
  const bool is_one = constant.isScalar() && constant.toScalar().equal(1);
  return is_one || find_argument(d.node, factor) == nullptr ? x : x * d.operand(factor);
}

template <Primitive Which, size_t Left = 0>
Term sum_with_alpha(LoopBuilder& b) {
  if (!b.gives_half_precision())
    return b.emit(Which, b.operand(Left), scaled(b, b.operand(1 - Left), "alpha"));
  // On the host, ATen rounds a number that is added, though not one that multiplies.
  const auto side = [&](size_t i) {
    if (b.layout(i) != nullptr || b.result().device.is_cuda()) return b.operand(i);
    return b.result().device.is_cpu() ? b.rounded(b.operand(i)) : Term();
  };
  const Term left = side(Left), right = side(1 - Left);
  const Term alpha = b.operand("alpha", 1);
  if (alpha.is(1)) return b.emit(Which, left, right);
  return b.emit(Which, left,
                b.emit(Mul, right, b.result().device.is_cpu() ? b.rounded(alpha) : alpha));
}

template <Primitive Which, size_t Left = 0>
bool sum_with_alpha(Derivation& d) {
  d.give(Left, [&] { return d.gradient(); });
  return d.give(1 - Left,
                [&] { return scaled(d, Which == Sub ? -d.gradient() : d.gradient(), "alpha"); });
}

bool negate(Derivation& d) {
  return d.give(0, [&] { return -d.gradient(); });
}

bool multiply(Derivation& d) {
  d.give(0, [&] { return d.gradient() * d.operand(1); });
  return d.give(1, [&] { return d.gradient() * d.operand(0); });
}

Term divide(LoopBuilder& b) {
  if (b.argument("rounding_mode") != nullptr) return {};
  // On CUDA, ATen multiplies by the reciprocal of a number.
  if (b.result().device.is_cuda() && b.layout(1) == nullptr)
    return b.emit(Mul, b.operand(0), b.emit(Div, 1, b.operand(1)));
  return binary<Div>(b);
}

bool divide(Derivation& d) {
  if (!d.constant("rounding_mode").isNone()) return false;
  d.give(0, [&] { return d.gradient() / d.operand(1); });
  return d.give(1, [&] { return -d.gradient() * (d.operand(0) / d.operand(1) / d.operand(1)); });
}

Term square(LoopBuilder& b) { return b.emit(Mul, b.operand(0), b.operand(0)); }

Term reciprocal(LoopBuilder& b) { return b.emit(Div, 1, b.operand(0)); }

// Only the exponents that ATen itself turns into simpler arithmetic.
Term power(LoopBuilder& b) {
  const Argument* exponent = b.argument("exponent");
  if (b.layout(0) == nullptr || !(exponent->constant.isInt() || exponent->constant.isDouble()))
    return {};
  const double value = exponent->constant.toScalar().toDouble();
  if (value == 1) return unary<Copy>(b);
  if (value == 2) return square(b);
  // ATen rounds half way.
  if (b.gives_half_precision())
    return value == 3 ? b.emit(Mul, b.rounded(square(b)), b.operand(0)) : Term();
  if (value == 3) return unary<Cube>(b);
  if (value == 0.5) return unary<Sqrt>(b);
  if (value == -0.5) return unary<Rsqrt>(b);
  return value == -1 ? reciprocal(b) : Term();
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

Term clamp(LoopBuilder& b) {
  return b.emit(Clamp, b.operand(0), b.operand("min", -INFINITY), b.operand("max", INFINITY));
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

template <Primitive Which>
Term add_scaled_pair(LoopBuilder& b) {
  const Term pair = b.emit(Which, scaled(b, b.operand(1), "value"), b.operand(2));
  return b.emit(Add, b.operand(0), pair);
}

bool add_scaled_product(Derivation& d) {
  d.give(0, [&] { return d.gradient(); });
  d.give(1, [&] { return d.gradient() * scaled(d, d.operand(2), "value"); });
  return d.give(2, [&] { return d.gradient() * scaled(d, d.operand(1), "value"); });
}

// From the nearer end, as ATen does.
Term lerp(LoopBuilder& b) {
  const Term start = b.operand(0), end = b.operand(1), weight = b.operand(2);
  const Term distance = b.emit(Sub, end, start);
  const auto from_start = [&] { return b.emit(Add, b.emit(Mul, distance, weight), start); };
  const auto from_end = [&] {
    return b.emit(Add, b.emit(Mul, distance, b.emit(Sub, weight, 1)), end);
  };
  if (weight.kind == Term::Kind::Constant)
    return std::abs(weight.constant) < 0.5 ? from_start() : from_end();
  const Term near_start = b.emit(Less, b.emit(Abs, weight), 0.5);
  const Term early = from_start(), late = from_end();
  return b.emit(Select, near_start, early, late);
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

Term sign(LoopBuilder& b) {
  const Term positive = b.emit(Less, 0, b.operand(0)), negative = b.emit(Less, b.operand(0), 0);
  return b.emit(Sub, positive, negative);
}

}  // namespace

Rows arithmetic_rows() {
  return elementwise({
      {.names = "add", .derive = sum_with_alpha<Add>, .loop = sum_with_alpha<Add>},
      {.names = "sub subtract", .derive = sum_with_alpha<Sub>, .loop = sum_with_alpha<Sub>},
      {.names = "rsub",
       .layout = like_operands_reversed,
       .derive = sum_with_alpha<Sub, 1>,
       .loop = sum_with_alpha<Sub, 1>},
      {.names = "neg negative", .derive = negate, .loop = unary<Neg>},
      {.names = "mul multiply", .derive = multiply, .loop = binary<Mul>},
      {.names = "div divide true_divide",
       .raises_on_integers = true,
       .derive = divide,
       .loop = divide},
      {.names = "floor_divide remainder fmod", .raises_on_integers = true},
      {.names = "reciprocal", .derive = FIRESTEEL_OF_Y(-g * (y * y)), .loop = reciprocal},
      {.names = "square", .derive = FIRESTEEL_OF_X(g * (x * 2)), .loop = square},
      {.names = "pow", .raises_on_integers = true, .derive = power, .loop = power},
      {.names = "abs absolute", .derive = FIRESTEEL_OF_X(g * x.call("sgn")), .loop = unary<Abs>},
      {.names = "sign sgn", .loop = sign},
      {.names = "maximum", .derive = extremum<true>, .loop = binary<Max>},
      {.names = "minimum", .derive = extremum<false>, .loop = binary<Min>},
      {.names = "clamp clip clamp_min clamp_max", .derive = clamp, .loop = clamp},
      {.names = "addcmul", .derive = add_scaled_product, .loop = add_scaled_pair<Mul>},
      {.names = "addcdiv", .loop = add_scaled_pair<Div>},
      {.names = "lerp", .derive = lerp, .loop = lerp},
      {.names = "floor ceil round trunc frac copysign nan_to_num fmax fmin"},
  });
}

}  // namespace firesteel
