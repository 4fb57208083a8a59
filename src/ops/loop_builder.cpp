#include "ops/loop_builder.h"

#include <ATen/OpMathType.h>

namespace firesteel {
namespace {

constexpr auto kNoDtype = c10::ScalarType::Undefined;

bool has_arithmetic(c10::ScalarType dtype) {
  return c10::isFloatingType(dtype) && c10::elementSize(dtype) > 1;
}

// That of the first operand, if the second has it too or is a Python number.
c10::ScalarType compared_dtype(const Graph& graph, const Node& node) {
  const Layout *left = graph.layout(node.arguments[0]), *right = graph.layout(node.arguments[1]);
  if (left == nullptr || !has_arithmetic(left->dtype)) return kNoDtype;
  const c10::IValue& constant = node.arguments[1].constant;
  const bool fits =
      right != nullptr
          ? right->dtype == left->dtype
          : !constant.isTensor() || constant.toTensor().unsafeGetTensorImpl()->is_wrapped_number();
  return fits ? at::toOpMathType(left->dtype) : kNoDtype;
}

c10::ScalarType precision_of(const Graph& graph, const Node& node) {
  const c10::ScalarType result = graph.layout(node.results[0]).dtype;
  const auto is_bool = [&](const Argument& argument) {
    return graph.layout(argument) != nullptr && graph.layout(argument)->dtype == c10::kBool;
  };
  switch (op_info(node.op).loop_types) {
    case LoopTypes::Lookup:
    case LoopTypes::Floats: return has_arithmetic(result) ? at::toOpMathType(result) : kNoDtype;
    case LoopTypes::Comparison:
      return result == c10::kBool ? compared_dtype(graph, node) : kNoDtype;
    // It has no arithmetic, and joins the loops that masks are mostly used in.
    case LoopTypes::Logic:
      return std::ranges::all_of(node.arguments, is_bool) ? c10::kFloat : kNoDtype;
  }
  return kNoDtype;
}

}  // namespace

LoopBuilder::LoopBuilder(const Graph& graph, const Node& node, c10::ScalarType precision)
    : graph(graph), node(node), form_{.precision = precision, .domain = result().sizes} {}

Term LoopBuilder::term(const Argument& argument) {
  if (ValueId value = argument.value(); value != kNoValue) {
    if (graph.values[value].is_number) return {Term::Kind::Value, form_.precision, value};
    // A loop broadcasts by itself, and reading the source lets it share the source's loop.
    for (int32_t producer = 0; (producer = graph.values[value].producer) >= 0 &&
                               name_of(graph.nodes[producer]) == "expand" && !form_.needs_rows;) {
      value = graph.nodes[producer].arguments[0].value();
    }
    return suits_form(graph, value, result().device) ? Term::of_value(graph, value) : Term();
  }
  c10::IValue constant = argument.constant;
  if (constant.isTensor()) {
    const at::Tensor tensor = constant.toTensor();
    // Reading one from a device would wait for it.
    if (!tensor.defined() || tensor.dim() != 0 || !tensor.is_cpu()) return {};
    constant = tensor.item();
  }
  if (!constant.isScalar() || constant.isComplexDouble()) return {};
  return constant.toScalar().toDouble();
}

Term LoopBuilder::operand(size_t position) { return term(node.arguments[position]); }

Term LoopBuilder::operand(std::string_view name, Term absent) {
  const Argument* found = argument(name);
  return found == nullptr ? absent : term(*found);
}

Term LoopBuilder::converted(Term term, c10::ScalarType dtype) {
  if (term.kind == Term::Kind::Constant && term.dtype == kNoDtype) term.dtype = dtype;
  if (term.kind == Term::Kind::Invalid || term.dtype == dtype) return term;
  const std::vector<Assignment>& earlier = form_.formula.assignments;
  const auto same = std::ranges::find_if(earlier, [&](const Assignment& each) {
    return each.primitive == Primitive::Cast && each.dtype == dtype && each.terms[0] == term;
  });
  if (same == earlier.end()) return form_.formula.add({Primitive::Cast, dtype, {term}});
  return {Term::Kind::Local, dtype, static_cast<int32_t>(same - earlier.begin())};
}

Term LoopBuilder::emit(Primitive primitive, Term a, Term b, Term c) {
  const Typing typing = info(primitive).typing;
  only_copies_ &= primitive == Primitive::Copy;
  // A copy within one dtype keeps every bit, also those of a NaN.
  const bool keeps_bits = primitive == Primitive::Copy && a.dtype == result().dtype;
  const c10::ScalarType dtype = typing == Typing::Logic ? c10::kBool
                                : keeps_bits            ? a.dtype
                                                        : form_.precision;
  Assignment assignment = {primitive, typing == Typing::Comparison ? c10::kBool : dtype, {a, b, c}};
  for (Term& term : assignment.operands()) {
    const bool is_condition = typing == Typing::Choice && &term == assignment.terms.data();
    term = converted(term, is_condition ? c10::kBool : dtype);
    if (term.kind == Term::Kind::Invalid) return {};
  }
  if (info(primitive).reduces() && result().rank() < std::ssize(form_.domain) &&
      form_.reshaped.empty()) {
    form_.reshaped = result().sizes;
    form_.reshaped.push_back(1);
  }
  return form_.formula.add(assignment);
}

Term LoopBuilder::take(int64_t dim, Term index) {
  const ValueId table = node.arguments[0].value();
  if (index.kind != Term::Kind::Value || result().rank() == 0 ||
      !suits_form(graph, table, result().device) || graph.layout(table).rank() != result().rank())
    return {};
  const auto along = static_cast<double>(c10::maybe_wrap_dim(dim, result().rank()));
  return form_.formula.add(
      {Primitive::Take,
       result().dtype,
       {Term(Term::Kind::Table, result().dtype, table), index, constant_in(c10::kLong, along)}});
}

const Argument* LoopBuilder::argument(std::string_view name) const {
  const Argument* found = find_argument(node, name);
  if (found == nullptr || found->is_none()) return nullptr;
  return found->constant.isTensor() && !found->constant.toTensor().defined() ? nullptr : found;
}

bool LoopBuilder::over_rows(int64_t dim) {
  const Layout* input = layout(0);
  if (input == nullptr || input->rank() == 0) return false;
  const bool widens = c10::isReducedFloatingType(input->dtype) && result().dtype == c10::kFloat;
  if (input->dtype != result().dtype && !widens) return false;
  form_.domain = input->sizes;
  return form_.needs_rows = (dim == -1 || dim == input->rank() - 1) && input->sizes.back() > 1;
}

Term LoopBuilder::sum_across(const c10::DimVector& kept, bool is_mean) {
  const Layout& input = *layout(0);
  if (input.dtype != result().dtype || input.numel() <= 1 || !result().is_contiguous()) return {};
  form_.domain = input.sizes;
  form_.reshaped = kept;
  form_.sum_factor =
      is_mean ? static_cast<double>(result().numel()) / static_cast<double>(input.numel()) : 1;
  return emit(Primitive::Copy, operand(0));
}

std::optional<LoopForm> LoopBuilder::finish(Term last) && {
  if (last.kind == Term::Kind::Invalid) return std::nullopt;
  // Elementwise, ATen rounds tensors of other dtypes to half precision before it computes.
  bool is_mixed = false;
  node.for_each_operand([&](ValueId id) {
    const GraphValue& value = graph.values[id];
    is_mixed |= !value.is_number && value.layout.dtype != result().dtype &&
                value.layout.dtype != c10::kBool;
  });
  if (gives_half_precision() && is_mixed && !only_copies_ && !form_.needs_rows) return std::nullopt;
  if (last.dtype != result().dtype)
    last = form_.formula.add({Primitive::Cast, result().dtype, {last}});
  TORCH_INTERNAL_ASSERT(last == form_.formula.result(kNoDtype),
                        "a loop rule must end with its result");
  return std::move(form_);
}

std::optional<LoopForm> loop_by_rule(const Graph& graph, const Node& node, LoopRule rule) {
  const c10::ScalarType precision = precision_of(graph, node);
  if (precision == kNoDtype) return std::nullopt;
  LoopBuilder builder(graph, node, precision);
  const Term last = rule(builder);
  return std::move(builder).finish(last);
}

}  // namespace firesteel
