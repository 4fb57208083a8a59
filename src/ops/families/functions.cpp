// Roots, exponentials, logarithms and trigonometry.
#include <numbers>

#include "ops/family.h"

namespace firesteel {
namespace {

using enum Primitive;

Expr erf_slope(const Expr& x) { return (-(x * x)).call("exp") * (2 * std::numbers::inv_sqrtpi); }

}  // namespace

Rows functions_rows() {
  return elementwise({
      {.names = "sqrt", .derive = FIRESTEEL_OF_Y(g / (y * 2)), .loop = unary<Sqrt>},
      {.names = "rsqrt",
       .derive = FIRESTEEL_OF_Y(g * -0.5 * y.call("pow.Tensor_Scalar", {3})),
       .loop = unary<Rsqrt>},
      {.names = "exp", .derive = FIRESTEEL_OF_Y(g * y), .loop = unary<Exp>},
      {.names = "expm1", .derive = FIRESTEEL_OF_Y(g * (y + 1))},
      {.names = "log", .derive = FIRESTEEL_OF_X(g / x), .loop = unary<Log>},
      {.names = "log1p", .derive = FIRESTEEL_OF_X(g / (x + 1))},
      {.names = "sin", .derive = FIRESTEEL_OF_X(g * x.call("cos")), .loop = unary<Sin>},
      {.names = "cos", .derive = FIRESTEEL_OF_X(g * -x.call("sin")), .loop = unary<Cos>},
      {.names = "tanh",
       .derive = FIRESTEEL_OF_Y(g * (1 - y * y)),
       .derive_unfused = FIRESTEEL_OF_Y(g.call("tanh_backward", {y})),
       .precision = Precision::Full,
       .loop = unary<Tanh>},
      {.names = "erf", .derive = FIRESTEEL_OF_X(erf_slope(x) * g), .loop = unary<Erf>},
      {.names = "exp2 log2 log10 tan asin acos atan atan2 sinh cosh erfc"},
  });
}

}  // namespace firesteel
