#include <cmath>

#include "ops/families.h"
#include "ops/form_builder.h"

namespace firesteel {
namespace {

using enum kernels::StepKind;
using kernels::StepKind;
using Rule = bool (*)(FormBuilder&);

bool gives_float(FormBuilder& b, Term /*last*/) { return b.gives_floats(); }

template <StepKind Kind>
bool unary(FormBuilder& b) {
  return gives_float(b, b.emit(Kind, b.operand(0)));
}

template <StepKind Kind>
bool binary(FormBuilder& b) {
  return gives_float(b, b.emit(Kind, b.operand(0), b.operand(1)));
}

Term scaled(FormBuilder& b, Term x, std::string_view factor_name) {
  const Term factor = b.operand(factor_name, 1);
  return factor.is(1) ? x : b.emit(Mul, x, factor);
}

template <StepKind Kind, size_t Left = 0>
bool sum_with_alpha(FormBuilder& b) {
  if (b.gives(c10::kBFloat16)) {
    // ATen rounds a number that is added, though not one that multiplies.
    const auto side = [&](size_t i) {
      return b.layout(i) != nullptr ? b.operand(i) : b.emit(RoundToBFloat16, b.operand(i));
    };
    const Term left = side(Left), right = side(1 - Left);
    b.emit(Kind, left, right);
    return b.operand("alpha", 1).is(1);
  }
  return gives_float(b, b.emit(Kind, b.operand(Left), scaled(b, b.operand(1 - Left), "alpha")));
}

bool divide(FormBuilder& b) { return b.argument("rounding_mode") == nullptr && binary<Div>(b); }

bool square(FormBuilder& b) { return gives_float(b, b.emit(Mul, b.operand(0), b.operand(0))); }

bool reciprocal(FormBuilder& b) { return gives_float(b, b.emit(Div, 1, b.operand(0))); }

// Only the exponents that ATen itself turns into simpler arithmetic.
bool power(FormBuilder& b) {
  const Argument* exponent = b.argument("exponent");
  if (b.layout(0) == nullptr || !(exponent->constant.isInt() || exponent->constant.isDouble()))
    return false;
  const double value = exponent->constant.toScalar().toDouble();
  if (value == 1) return unary<Copy>(b);
  if (value == 2) return square(b);
  if (b.gives(c10::kBFloat16)) return false;  // ATen rounds half way.
  if (value == 3) return unary<Cube>(b);
  if (value == 0.5) return unary<Sqrt>(b);
  if (value == -0.5) return unary<Rsqrt>(b);
  return value == -1 && reciprocal(b);
}

bool clamp_between(FormBuilder& b, Term low, Term high) {
  return gives_float(b, b.emit(Clamp, b.operand(0), low, high));
}

bool clamp(FormBuilder& b) {
  return clamp_between(b, b.operand("min", -INFINITY), b.operand("max", INFINITY));
}

bool hardtanh(FormBuilder& b) {
  // Bounds in the wrong order are an error, so they must be known.
  return b.operand(1).kind == Term::Kind::Constant && b.operand(2).kind == Term::Kind::Constant &&
         clamp_between(b, b.operand(1), b.operand(2));
}

// The op reads a number out of the tensor, and refuses one that its own dtype cannot hold.
bool converts_value(const Graph& graph, const Node& node) {
  const ValueId value = find_argument(node, "value")->value(), self = node.arguments[0].value();
  return value != kNoValue && !graph.values[value].is_number &&
         (self == kNoValue || graph.layout(value).dtype != graph.layout(self).dtype);
}

bool reads_scalars(const Graph& /*graph*/, const Node& node) {
  return node.op.schema().overload_name() == "Tensor";
}

bool relu6(FormBuilder& b) { return clamp_between(b, 0, 6); }

Term hard_gate(FormBuilder& b) { return b.emit(Clamp, b.emit(Add, b.operand(0), 3), 0, 6); }

bool hardsigmoid(FormBuilder& b) { return gives_float(b, b.emit(Div, hard_gate(b), 6)); }

bool hardswish(FormBuilder& b) {
  return gives_float(b, b.emit(Div, b.emit(Mul, b.operand(0), hard_gate(b)), 6));
}

bool leaky_relu(FormBuilder& b) {
  const Term x = b.operand(0);
  const Term positive = b.emit(Less, 0, x);
  return gives_float(b, b.emit(Select, positive, x, b.emit(Mul, x, b.operand(1))));
}

bool threshold_backward(FormBuilder& b) {
  const Term too_low = b.emit(LessEqual, b.operand(1), b.operand(2));
  return gives_float(b, b.emit(Select, too_low, 0, b.operand(0)));
}

Term between(FormBuilder& b, Term low, Term high, Term inside) {
  const Term x = b.operand(1), below = b.emit(Select, b.emit(Less, x, high), inside, 0);
  return b.emit(Select, b.emit(Less, low, x), below, 0);
}

// At NaN, some of ATen's kernels give one thing in their vector loop and another for the elements
// that it leaves over. Steps follow the former, so where any are left the op stays ATen's.
bool fills_vectors(const FormBuilder& b) {
  constexpr int64_t kWidestStride = 32;
  const Layout* x = b.layout(1);
  return x != nullptr && x->dense() && x->numel() % kWidestStride == 0 && !b.gives(c10::kBFloat16);
}

bool hardtanh_backward(FormBuilder& b) {
  return fills_vectors(b) && gives_float(b, between(b, b.operand(2), b.operand(3), b.operand(0)));
}

// ATen rounds the constant to float32 in every dtype.
bool hardsigmoid_backward(FormBuilder& b) {
  return gives_float(b, between(b, -3, 3, b.emit(Mul, b.operand(0), double{1.F / 6})));
}

bool hardswish_backward(FormBuilder& b) {
  const Term g = b.operand(0), x = b.operand(1);
  const Term sloped = b.emit(Mul, g, b.emit(Add, b.emit(Div, x, 3), 0.5));
  const Term upper = b.emit(Select, b.emit(LessEqual, 3, x), g, sloped);
  return fills_vectors(b) && gives_float(b, b.emit(Select, b.emit(LessEqual, x, -3), 0, upper));
}

bool softplus_backward(FormBuilder& b) {
  const Term g = b.operand(0), x = b.emit(Mul, b.operand(1), b.operand(2)), z = b.emit(Exp, x);
  const Term scaled = b.emit(Mul, g, z), curved = b.emit(Div, scaled, b.emit(Add, z, 1));
  return gives_float(b, b.emit(Select, b.emit(Less, b.operand(3), x), g, curved));
}

bool leaky_relu_backward(FormBuilder& b) {
  const Term g = b.operand(0), positive = b.emit(Less, 0, b.operand(1));
  return gives_float(b, b.emit(Select, positive, g, b.emit(Mul, g, b.operand(2))));
}

bool gelu(FormBuilder& b) {
  const bool approximate = b.argument("approximate")->constant.toStringView() == "tanh";
  return approximate ? unary<GeluTanh>(b) : unary<Gelu>(b);
}

template <StepKind Kind>
bool add_scaled_pair(FormBuilder& b) {
  const Term pair = b.emit(Kind, scaled(b, b.operand(1), "value"), b.operand(2));
  return gives_float(b, b.emit(Add, b.operand(0), pair));
}

// From the nearer end, as ATen does.
bool lerp(FormBuilder& b) {
  const Term start = b.operand(0), end = b.operand(1), weight = b.operand(2);
  const Term distance = b.emit(Sub, end, start);
  const auto from_start = [&] { return b.emit(Add, b.emit(Mul, distance, weight), start); };
  const auto from_end = [&] {
    return b.emit(Add, b.emit(Mul, distance, b.emit(Sub, weight, 1)), end);
  };
  if (weight.kind == Term::Kind::Constant)
    return gives_float(b, std::abs(weight.constant) < 0.5 ? from_start() : from_end());
  const Term near_start = b.emit(Less, b.emit(Abs, weight), 0.5);
  const Term early = from_start(), late = from_end();
  return gives_float(b, b.emit(Select, near_start, early, late));
}

bool sign(FormBuilder& b) {
  const Term positive = b.emit(Less, 0, b.operand(0)), negative = b.emit(Less, b.operand(0), 0);
  return gives_float(b, b.emit(Sub, positive, negative));
}

bool where(FormBuilder& b) {
  return gives_float(b, b.emit(Select, b.operand(0), b.operand(1), b.operand(2)));
}

bool masked_fill(FormBuilder& b) {
  return gives_float(b, b.emit(Select, b.operand(1), b.operand(2), b.operand(0)));
}

template <StepKind Kind, size_t Left = 0>
bool compare(FormBuilder& b) {
  b.emit(Kind, b.operand(Left), b.operand(1 - Left));
  return b.compares_floats() && b.gives(c10::kBool);
}

template <StepKind Kind>
bool logical(FormBuilder& b) {
  b.emit(Kind, b.operand(0), b.operand(1));
  return b.all_operands_are(c10::kBool);
}

bool logical_not(FormBuilder& b) {
  b.emit(Equal, b.operand(0), 0);
  return b.all_operands_are(c10::kBool);
}

constexpr std::pair<std::string_view, Rule> kFused[] = {
    {"add", sum_with_alpha<Add>},
    {"sub subtract", sum_with_alpha<Sub>},
    {"rsub", sum_with_alpha<Sub, 1>},
    {"mul multiply", binary<Mul>},
    {"maximum", binary<Max>},
    {"minimum", binary<Min>},
    {"neg negative", unary<Neg>},
    {"abs absolute", unary<Abs>},
    {"relu", unary<Relu>},
    {"sqrt", unary<Sqrt>},
    {"rsqrt", unary<Rsqrt>},
    {"exp", unary<Exp>},
    {"log", unary<Log>},
    {"tanh", unary<Tanh>},
    {"sigmoid", unary<Sigmoid>},
    {"silu", unary<Silu>},
    {"erf", unary<Erf>},
    {"sin", unary<Sin>},
    {"cos", unary<Cos>},
    {"square", square},
    {"reciprocal", reciprocal},
    {"clamp clip clamp_min clamp_max", clamp},
    {"hardtanh", hardtanh},
    {"relu6", relu6},
    {"hardsigmoid", hardsigmoid},
    {"hardswish", hardswish},
    {"leaky_relu", leaky_relu},
    {"threshold_backward", threshold_backward},
    {"hardtanh_backward", hardtanh_backward},
    {"hardsigmoid_backward", hardsigmoid_backward},
    {"hardswish_backward", hardswish_backward},
    {"softplus_backward", softplus_backward},
    {"leaky_relu_backward", leaky_relu_backward},
    {"gelu", gelu},
    {"addcmul", add_scaled_pair<Mul>},
    {"addcdiv", add_scaled_pair<Div>},
    {"lerp", lerp},
    {"sign sgn", sign},
    {"where", where},
    {"masked_fill", masked_fill},
    {"eq", compare<Equal>},
    {"ne", compare<NotEqual>},
    {"lt", compare<Less>},
    {"le", compare<LessEqual>},
    {"gt", compare<Less, 1>},
    {"ge", compare<LessEqual, 1>},
    {"__and__ bitwise_and logical_and", logical<Mul>},
    {"__or__ bitwise_or logical_or", logical<Max>},
    {"__xor__ bitwise_xor logical_xor", logical<NotEqual>},
    {"bitwise_not logical_not", logical_not},
};

}  // namespace

void add_pointwise_ops(OpTable& table) {
  for (const auto& [names, rule] : kFused) {
    table.add(names, {.op_class = OpClass::Total, .fuse = rule, .pointwise = true});
  }
  OpInfo division = {.op_class = OpClass::Total, .raises_on_integers = true, .pointwise = true};
  table.add("floor_divide remainder fmod", division);
  division.fuse = divide;
  table.add("div divide true_divide", division);
  division.fuse = power;
  table.add("pow", division);
  table.add(
      "floor ceil round trunc frac signbit copysign log1p log2 log10 expm1 exp2 tan asin "
      "acos atan atan2 sinh cosh erfc isnan isinf isfinite nan_to_num fmax fmin elu selu mish "
      "softplus log_sigmoid threshold __iand__ __ior__ __ixor__ __lshift__ __rshift__",
      {.op_class = OpClass::Total, .pointwise = true});
  table.add(
      "_foreach_add _foreach_sub _foreach_mul _foreach_neg _foreach_sqrt _foreach_lerp "
      "_foreach_addcmul _foreach_addcdiv _foreach_maximum _foreach_zero _foreach_norm "
      "_foreach_clamp_min _foreach_clamp_max _amp_foreach_non_finite_check_and_unscale",
      {.op_class = OpClass::Total});
  table.add("_foreach_div", {.op_class = OpClass::Total, .raises_on_integers = true});
  table.set(&OpInfo::raises_on_numbers, "hardtanh", true);
  table.set(&OpInfo::raises_if, "masked_fill", converts_value);
  table.set(&OpInfo::raises_if, "_foreach_addcmul _foreach_addcdiv", reads_scalars);
}

}  // namespace firesteel
