// Comparisons, truth values, and choosing by them.
#include "ops/family.h"

namespace firesteel {
namespace {

using enum Primitive;

// With one argument, `where` is `nonzero`.
bool has_choices(const c10::FunctionSchema& schema) { return schema.arguments().size() > 1; }

Term choose(LoopBuilder& b) { return b.emit(Select, b.operand(0), b.operand(1), b.operand(2)); }

bool choose(Derivation& d) {
  if (d.layout(0).dtype != c10::kBool) return false;
  d.give(1, [&] { return where(d.operand(0), d.gradient(), 0); });
  return d.give(2, [&] { return where(d.operand(0), 0, d.gradient()); });
}

// The op reads a number out of the tensor, and refuses one that its own dtype cannot hold.
bool converts_value(const Graph& graph, const Node& node) {
  const ValueId value = find_argument(node, "value")->value(), self = node.arguments[0].value();
  return value != kNoValue && !graph.values[value].is_number &&
         (self == kNoValue || graph.layout(value).dtype != graph.layout(self).dtype);
}

Term masked_fill(LoopBuilder& b) {
  return b.emit(Select, b.operand(1), b.operand(2), b.operand(0));
}

bool masked_fill(Derivation& d) {
  d.give_contiguous(0, [&] { return where(d.operand(1), 0, d.gradient()); });
  return d.give(2, [&] { return where(d.operand(1), d.gradient(), 0); });
}

template <Primitive Which, size_t Left = 0>
Term compared(LoopBuilder& b) {
  // A number takes the tensor's dtype first.
  const Term sides[] = {b.operand(0), b.rounded(b.operand(1), b.layout(0)->dtype)};
  return b.emit(Which, sides[Left], sides[1 - Left]);
}

OpRow comparison(std::string_view names, LoopRule loop) {
  return {.names = names, .loop = loop, .loop_types = LoopTypes::Comparison};
}

OpRow logical(std::string_view names, LoopRule loop) {
  return {.names = names, .loop = loop, .loop_types = LoopTypes::Logic};
}

}  // namespace

Rows logic_rows() {
  return elementwise({
      comparison("eq", compared<Equal>),
      comparison("ne", compared<NotEqual>),
      comparison("lt", compared<Less>),
      comparison("le", compared<LessEqual>),
      comparison("gt", compared<Less, 1>),
      comparison("ge", compared<LessEqual, 1>),
      logical("__and__ bitwise_and logical_and", binary<And>),
      logical("__or__ bitwise_or logical_or", binary<Or>),
      logical("__xor__ bitwise_xor logical_xor", binary<Xor>),
      logical("bitwise_not logical_not", unary<Not>),
      {.names = "where", .covers = has_choices, .derive = choose, .loop = choose},
      {.names = "masked_fill",
       .raises_if = converts_value,
       .layout = broadcast_contiguous,
       .derive = masked_fill,
       .loop = masked_fill},
      {.names = "signbit isnan isinf isfinite __iand__ __ior__ __ixor__ __lshift__ __rshift__"},
  });
}

}  // namespace firesteel
