#include "cpu/epilogue.h"

#include <ATen/OpMathType.h>

#include "cpu/select_routines.h"

namespace firesteel::cpu {
namespace {

// Takes a formula's assignments from its start, as long as each works on the result of the last.
class Parser {
 public:
  Parser(const Graph& graph, const Formula& formula, ValueId out)
      : graph_(graph),
        rest_(formula.assignments),
        out_(graph.layout(out)),
        so_far_(Term::Kind::Incoming, at::toOpMathType(out_.dtype)) {}

  [[nodiscard]] bool is_done() const { return rest_.empty(); }

  // These two give the other operand, if the next assignment is such a one.
  ValueId take_vector(Primitive primitive, int64_t dim) {
    return take_operand(primitive, [&](const Layout& layout) { return lies_along(layout, dim); });
  }
  ValueId take_residual() {
    return take_operand(Primitive::Add, [&](const Layout& layout) {
      return layout.matches(out_.sizes, out_.strides);
    });
  }

  bool take_bounds(Epilogue& epilogue) {
    if (is_done() || rest_[0].terms[0] != so_far_) return false;
    const auto is_bound = [](const Term& t) {
      return t.kind == Term::Kind::Constant && !std::isnan(t.constant);
    };
    const auto& [primitive, dtype, terms] = rest_[0];
    if (primitive == Primitive::Relu) {
      epilogue.low = 0;
    } else if (primitive == Primitive::Clamp && is_bound(terms[1]) && is_bound(terms[2])) {
      epilogue.low = static_cast<float>(terms[1].constant);
      epilogue.high = static_cast<float>(terms[2].constant);
    } else {
      return false;
    }
    advance();
    return true;
  }

  void take_activation(Epilogue& epilogue) {
    if (is_done() || rest_[0].terms[0] != so_far_) return;
    const PrimitiveInfo& next = info(rest_[0].primitive);
    if (next.arity != 1 || next.typing != Typing::Floats) return;
    epilogue.activation = routine_named_as(rest_[0].primitive);
    advance();
  }

  // In half precision, where it is widened first.
  ValueId take_widened_bias(int64_t dim) {
    if (rest_.size() < 2 || rest_[0].primitive != Primitive::Cast) return kNoValue;
    const Term bias = rest_[0].terms[0], widened = {Term::Kind::Local, rest_[0].dtype, taken_};
    if (bias.kind != Term::Kind::Value || !lies_along(graph_.layout(bias.index), dim) ||
        rest_[1].primitive != Primitive::Add || rest_[1].terms[0] != so_far_ ||
        rest_[1].terms[1] != widened)
      return kNoValue;
    advance();
    advance();
    return bias.index;
  }

  // All that may follow in half precision: the rounding, and an activation with its own.
  bool take_rounded_end(Epilogue& epilogue) {
    if (!take_cast(out_.dtype)) return false;
    if (is_done()) return true;
    if (!take_cast(c10::kFloat)) return false;
    take_activation(epilogue);
    return take_cast(out_.dtype) && is_done();
  }

 private:
  [[nodiscard]] bool lies_along(const Layout& layout, int64_t dim) const {
    c10::DimVector strides(out_.rank(), 0);
    strides[dim] = out_.sizes[dim] > 1 ? 1 : 0;
    return layout.broadcast_strides(out_.sizes) == strides;
  }

  bool take_cast(c10::ScalarType dtype) {
    if (is_done() || rest_[0].primitive != Primitive::Cast || rest_[0].dtype != dtype ||
        rest_[0].terms[0] != so_far_)
      return false;
    advance();
    return true;
  }

  ValueId take_operand(Primitive commutative, c10::function_ref<bool(const Layout&)> fits) {
    if (is_done() || rest_[0].primitive != commutative) return kNoValue;
    const auto& terms = rest_[0].terms;
    const int side = terms[0] == so_far_ ? 0 : 1;
    const Term& other = terms[1 - side];
    if (terms[side] != so_far_ || other.kind != Term::Kind::Value ||
        graph_.values[other.index].is_number || !fits(graph_.layout(other.index)))
      return kNoValue;
    advance();
    return other.index;
  }

  void advance() {
    so_far_ = {Term::Kind::Local, rest_[0].dtype, taken_++};
    rest_ = rest_.subspan(1);
  }

  const Graph& graph_;
  std::span<const Assignment> rest_;
  const Layout& out_;
  Term so_far_;
  int32_t taken_ = 0;
};

}  // namespace

std::optional<Epilogue> Epilogue::of(const Graph& graph, const ProductForm& form) {
  Parser parser(graph, form.epilogue, form.out.value);
  Epilogue epilogue;
  const int64_t columns = graph.layout(form.out.value).rank() - 1;
  if (is_half(form.out.dtype)) {
    epilogue.bias = parser.take_widened_bias(columns);
    return parser.take_rounded_end(epilogue) ? std::optional(epilogue) : std::nullopt;
  }
  epilogue.bias = parser.take_vector(Primitive::Add, columns);
  parser.take_activation(epilogue);
  return parser.is_done() ? std::optional(epilogue) : std::nullopt;
}

std::optional<Epilogue> Epilogue::of(const Graph& graph, const ConvolutionForm& form) {
  Parser parser(graph, form.epilogue, form.output);
  Epilogue epilogue = {form.bias};
  if (is_half(form.dtype))
    return parser.take_rounded_end(epilogue) ? std::optional(epilogue) : std::nullopt;
  epilogue.scale = parser.take_vector(Primitive::Mul, 1);
  epilogue.shift = parser.take_vector(Primitive::Add, 1);
  epilogue.residual = parser.take_residual();
  if (!parser.take_bounds(epilogue)) parser.take_activation(epilogue);
  return parser.is_done() ? std::optional(epilogue) : std::nullopt;
}

simd::Epilogue Epilogue::bound_to(const Workspace& workspace) const {
  return {floats_of(workspace, bias),
          floats_of(workspace, scale),
          floats_of(workspace, shift),
          floats_of(workspace, residual),
          low,
          high,
          activation ? simd::active().routine(*activation, 0) : nullptr};
}

std::string Epilogue::describe() const {
  return c10::str(scale != kNoValue ? ", scaled" : "",
                  residual != kNoValue ? ", with a residual" : "",
                  low > -INFINITY || high < INFINITY ? ", clamped" : "",
                  activation ? c10::str(", ", info(*activation).name) : "");
}

simd::Epilogue shifted(simd::Epilogue epilogue, int64_t offset, int64_t column) {
  for (const float** by_column : {&epilogue.bias, &epilogue.scale, &epilogue.shift}) {
    if (*by_column != nullptr) *by_column += column;
  }
  if (epilogue.residual != nullptr) epilogue.residual += offset + column;
  return epilogue;
}

}  // namespace firesteel::cpu
