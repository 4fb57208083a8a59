// Activations, and ATen's ops for their gradients. Those have eager's second derivatives, which no
// formula gives at the corners.
#include <numbers>

#include "ops/family.h"

namespace firesteel {
namespace {

using enum Primitive;

Term threshold_backward(LoopBuilder& b) {
  const Term too_low = b.emit(LessEqual, b.operand(1), b.operand(2));
  return b.emit(Select, too_low, 0, b.operand(0));
}

Term relu6(LoopBuilder& b) { return b.emit(Clamp, b.operand(0), 0, 6); }

Term hardtanh(LoopBuilder& b) {
  // Bounds in the wrong order are an error, so they must be known.
  const Term low = b.operand(1), high = b.operand(2);
  const bool are_known = low.kind == Term::Kind::Constant && high.kind == Term::Kind::Constant;
  return are_known ? b.emit(Clamp, b.operand(0), low, high) : Term();
}

bool hardtanh(Derivation& d) {
  return d.give(0, [&] {
    return d.gradient().call("hardtanh_backward", {d.operand(0), d.operand(1), d.operand(2)});
  });
}

Term between(LoopBuilder& b, Term low, Term high, Term inside) {
  const Term x = b.operand(1), below = b.emit(Select, b.emit(Less, x, high), inside, 0);
  return b.emit(Select, b.emit(Less, low, x), below, 0);
}

Term hardtanh_backward(LoopBuilder& b) {
  return between(b, b.operand(2), b.operand(3), b.operand(0));
}

Term hard_gate(LoopBuilder& b) { return b.emit(Clamp, b.emit(Add, b.operand(0), 3), 0, 6); }

Term hardsigmoid(LoopBuilder& b) { return b.emit(Div, hard_gate(b), 6); }

// ATen rounds the constant to float32 in every dtype.
Term hardsigmoid_backward(LoopBuilder& b) {
  return between(b, -3, 3, b.emit(Mul, b.operand(0), double{1.F / 6}));
}

Term hardswish(LoopBuilder& b) { return b.emit(Div, b.emit(Mul, b.operand(0), hard_gate(b)), 6); }

Term hardswish_backward(LoopBuilder& b) {
  const Term g = b.operand(0), x = b.operand(1);
  const Term sloped = b.emit(Mul, g, b.emit(Add, b.emit(Div, x, 3), 0.5));
  const Term upper = b.emit(Select, b.emit(LessEqual, 3, x), g, sloped);
  return b.emit(Select, b.emit(LessEqual, x, -3), 0, upper);
}

Term leaky_relu(LoopBuilder& b) {
  const Term x = b.operand(0);
  const Term positive = b.emit(Less, 0, x);
  return b.emit(Select, positive, x, b.emit(Mul, x, b.operand(1)));
}

bool leaky_relu(Derivation& d) {
  return d.give(0, [&] {
    return d.gradient().call("leaky_relu_backward", {d.operand(0), d.operand(1), false});
  });
}

Term leaky_relu_backward(LoopBuilder& b) {
  const Term g = b.operand(0), positive = b.emit(Less, 0, b.operand(1));
  return b.emit(Select, positive, g, b.emit(Mul, g, b.operand(2)));
}

bool softplus(Derivation& d) {
  return d.give(0, [&] {
    return d.gradient().call("softplus_backward", {d.operand(0), d.operand(1), d.operand(2)});
  });
}

Term softplus_backward(LoopBuilder& b) {
  const Term g = b.operand(0), x = b.emit(Mul, b.operand(1), b.operand(2)), z = b.emit(Exp, x);
  const Term scaled = b.emit(Mul, g, z), curved = b.emit(Div, scaled, b.emit(Add, z, 1));
  return b.emit(Select, b.emit(Less, b.operand(3), x), g, curved);
}

// A negative threshold is an error, so it must be known.
Term softshrink(LoopBuilder& b) {
  const Term x = b.operand(0), bound = b.operand(1);
  if (bound.kind != Term::Kind::Constant) return {};
  return b.emit(Sub, x, b.emit(Clamp, x, -bound.constant, bound));
}

bool softshrink(Derivation& d) {
  return d.give(
      0, [&] { return d.gradient().call("softshrink_backward", {d.operand(0), d.operand(1)}); });
}

Term softshrink_backward(LoopBuilder& b) {
  return b.emit(Select, b.emit(Less, b.operand(2), b.emit(Abs, b.operand(1))), b.operand(0), 0);
}

constexpr double kRootHalf = std::numbers::sqrt2 / 2;
constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi, kCubic = 0.044715;

Term gelu(LoopBuilder& b) {
  const bool approximate = b.argument("approximate")->constant.toStringView() == "tanh";
  return approximate ? unary<GeluTanh>(b) : unary<Gelu>(b);
}

Term gelu_backward(LoopBuilder& b) {
  const Term g = b.operand(0), x = b.operand(1), square = b.emit(Mul, x, x);
  const auto line = [&](Term at, double slope, double start) {
    return b.emit(Add, b.emit(Mul, at, slope), start);
  };
  if (b.argument("approximate")->constant.toStringView() != "tanh") {
    const Term cumulative = line(b.emit(Erf, b.emit(Mul, x, kRootHalf)), 0.5, 0.5);
    const Term bell = b.emit(Exp, b.emit(Mul, square, -0.5));
    const Term density = b.emit(Mul, bell, std::numbers::inv_sqrtpi * kRootHalf);
    return b.emit(Mul, g, b.emit(Add, b.emit(Mul, x, density), cumulative));
  }
  const Term t = b.emit(Tanh, b.emit(Mul, x, line(square, kScale * kCubic, kScale)));
  const Term half_slope = line(square, 1.5 * kScale * kCubic, 0.5 * kScale);
  const Term bent = b.emit(Mul, b.emit(Mul, x, b.emit(Sub, 1, b.emit(Mul, t, t))), half_slope);
  return b.emit(Mul, g, b.emit(Add, bent, line(t, 0.5, 0.5)));
}

Expr exact_gelu(const Expr& g, const Expr& x) {
  const Expr cumulative = (x * kRootHalf).call("erf") * 0.5 + 0.5;
  const Expr density = (x * x * -0.5).call("exp") * (std::numbers::inv_sqrtpi * kRootHalf);
  return g * (x * density + cumulative);
}

Expr tanh_gelu(const Expr& g, const Expr& x) {
  const Expr square = x * x;
  const Expr t = (x * (square * (kScale * kCubic) + kScale)).call("tanh");
  const Expr half_slope = square * (1.5 * kScale * kCubic) + 0.5 * kScale;
  return g * (x * (1 - t * t) * half_slope + (t * 0.5 + 0.5));
}

bool gelu(Derivation& d) {
  const auto formula = d.constant("approximate").toStringView() == "tanh" ? tanh_gelu : exact_gelu;
  return d.give(0, [&] { return formula(d.gradient(), d.operand(0)); });
}

Expr silu(const Expr& g, const Expr& x) {
  const Expr s = x.call("sigmoid");
  return g * s * (x * (1 - s) + 1);
}

Term silu_backward(LoopBuilder& b) {
  const Term x = b.operand(1), s = b.emit(Sigmoid, x), scaled = b.emit(Mul, b.operand(0), s);
  return b.emit(Mul, scaled, b.emit(Add, b.emit(Mul, x, b.emit(Sub, 1, s)), 1));
}

Term sigmoid_backward(LoopBuilder& b) {
  const Term g = b.operand(0), y = b.operand(1);
  return b.emit(Mul, b.emit(Mul, g, b.emit(Sub, 1, y)), y);
}

Term tanh_backward(LoopBuilder& b) {
  const Term g = b.operand(0), y = b.operand(1);
  return b.emit(Mul, g, b.emit(Sub, 1, b.emit(Mul, y, y)));
}

}  // namespace

Rows activations_rows() {
  return elementwise({
      {.names = "relu",
       .derive = FIRESTEEL_OF_Y(g.call("threshold_backward", {y, 0})),
       .loop = unary<Relu>},
      {.names = "threshold_backward", .layout = like_operands_reversed, .loop = threshold_backward},
      {.names = "relu6",
       .derive = FIRESTEEL_OF_X(g.call("hardtanh_backward", {x, 0, 6})),
       .loop = relu6},
      {.names = "hardtanh", .raises_on_numbers = true, .derive = hardtanh, .loop = hardtanh},
      {.names = "hardtanh_backward", .loop = hardtanh_backward, .differs_at_nan = true},
      {.names = "hardsigmoid",
       .derive = FIRESTEEL_OF_X(g.call("hardsigmoid_backward", {x})),
       .loop = hardsigmoid},
      {.names = "hardsigmoid_backward", .loop = hardsigmoid_backward},
      {.names = "hardswish",
       .derive = FIRESTEEL_OF_X(g.call("hardswish_backward", {x})),
       .loop = hardswish},
      {.names = "hardswish_backward", .loop = hardswish_backward, .differs_at_nan = true},
      {.names = "leaky_relu", .derive = leaky_relu, .loop = leaky_relu},
      {.names = "leaky_relu_backward",
       .layout = like_operands_reversed,
       .loop = leaky_relu_backward},
      {.names = "softplus", .derive = softplus},
      {.names = "softplus_backward", .loop = softplus_backward},
      {.names = "softshrink", .raises_on_numbers = true, .derive = softshrink, .loop = softshrink},
      {.names = "softshrink_backward", .loop = softshrink_backward, .differs_at_nan = true},
      {.names = "sigmoid",
       .derive = FIRESTEEL_OF_Y(g * (1 - y) * y),
       .derive_unfused = FIRESTEEL_OF_Y(g.call("sigmoid_backward", {y})),
       .precision = Precision::Full,
       .loop = unary<Sigmoid>},
      {.names = "silu",
       .derive = FIRESTEEL_OF_X(silu(g, x)),
       .derive_unfused = FIRESTEEL_OF_X(g.call("silu_backward", {x})),
       .precision = Precision::Full,
       .loop = unary<Silu>},
      {.names = "gelu",
       .derive = gelu,
       .derive_unfused = FIRESTEEL_OF_X(g.call("gelu_backward", {x, d.operand("approximate")})),
       .precision = Precision::Full,
       .loop = gelu},
      {.names = "sigmoid_backward", .loop = sigmoid_backward},
      {.names = "tanh_backward", .loop = tanh_backward},
      {.names = "silu_backward", .loop = silu_backward},
      {.names = "gelu_backward", .loop = gelu_backward},
      {.names = "elu selu mish log_sigmoid threshold"},
  });
}

}  // namespace firesteel
