#include "ops/form_builder.h"

#include "ops/op_info.h"

namespace firesteel {
namespace {

// Longer rows would push a tile out of the cache, and their sums would lose precision.
constexpr int64_t kLongestRow = 1 << 16;

// Each thread keeps this many running totals.
constexpr int64_t kMostSums = 1 << 15;

// In float64 these steps call the C library for each element. Past this many, ATen is quicker.
constexpr int64_t kMostForLibrary = 256;

bool calls_library(const FormStep& step) {
  using enum kernels::StepKind;
  constexpr kernels::StepKind kKinds[] = {Exp,     Log,         Tanh,      Sigmoid, Silu,
                                          Erf,     Gelu,        GeluTanh,  Sin,     Cos,
                                          Softmax, SafeSoftmax, LogSoftmax};
  return std::ranges::find(kKinds, step.kind) != std::end(kKinds);
}

}  // namespace

FormBuilder::FormBuilder(const Graph& graph, const Node& node) : graph_(graph), node_(node) {
  form_.domain = result().sizes;
  form_.wide = gives(c10::kDouble);
}

Term FormBuilder::term(const Argument& argument) {
  if (ValueId value = argument.value(); value != kNoValue) {
    // Steps broadcast by themselves, and reading the source lets them share its loop.
    for (int32_t producer = 0; (producer = graph_.values[value].producer) >= 0 &&
                               name_of(graph_.nodes[producer]) == "expand" && may_broadcast_;) {
      value = graph_.nodes[producer].arguments[0].value();
    }
    const GraphValue& info = graph_.values[value];
    const bool readable = info.is_number || (info.layout.plain && element_of(info.layout.dtype));
    return readable ? Term(Term::Kind::Value, value) : Term();
  }
  c10::IValue constant = argument.constant;
  if (constant.isTensor()) {
    const at::Tensor tensor = constant.toTensor();
    if (!tensor.defined() || tensor.dim() != 0 || !tensor.is_cpu()) return {};
    constant = tensor.item();
  }
  if (!constant.isScalar() || constant.isComplexDouble()) return {};
  return constant.toScalar().toDouble();
}

Term FormBuilder::operand(size_t position) { return term(node_.arguments[position]); }

Term FormBuilder::operand(std::string_view name, Term absent) {
  const Argument* found = argument(name);
  return found == nullptr ? absent : term(*found);
}

Term FormBuilder::emit(kernels::StepKind kind, Term a, Term b, Term c) {
  const FormStep step = {kind, {a, b, c}};
  for (int i = 0; i < kernels::info(kind).arity; ++i) {
    valid_ = valid_ && step.operands[i].kind != Term::Kind::Invalid;
  }
  form_.steps.push_back(step);
  return {Term::Kind::Step, static_cast<int32_t>(form_.steps.size() - 1)};
}

const Argument* FormBuilder::argument(std::string_view name) const {
  const Argument* found = find_argument(node_, name);
  if (found == nullptr || found->is_none()) return nullptr;
  return found->constant.isTensor() && !found->constant.toTensor().defined() ? nullptr : found;
}

const Layout* FormBuilder::layout(size_t position) const {
  const ValueId value = node_.arguments[position].value();
  return value == kNoValue || graph_.values[value].is_number ? nullptr : &graph_.layout(value);
}

bool FormBuilder::compares_floats() {
  form_.wide = layout(0) != nullptr && layout(0)->dtype == c10::kDouble;
  const auto is_float = [&](size_t i) {
    return layout(i) != nullptr && layout(i)->dtype == (form_.wide ? c10::kDouble : c10::kFloat);
  };
  const auto is_python_number = [&](size_t i) {
    const c10::IValue& constant = node_.arguments[i].constant;
    return layout(i) == nullptr &&
           (!constant.isTensor() || constant.toTensor().unsafeGetTensorImpl()->is_wrapped_number());
  };
  return is_float(0) && (is_float(1) || is_python_number(1));
}

bool FormBuilder::all_operands_are(c10::ScalarType dtype) const {
  for (size_t i = 0; i < node_.arguments.size(); ++i) {
    if (layout(i) == nullptr || layout(i)->dtype != dtype) return false;
  }
  return true;
}

bool FormBuilder::over_rows(int64_t dim) {
  const Layout* input = layout(0);
  if (input == nullptr || input->dtype != result().dtype || input->rank() == 0) return false;
  const int64_t length = input->sizes.back();
  form_.domain = input->sizes;
  form_.needs_rows = (dim == -1 || dim == input->rank() - 1) && length > 1 &&
                     length <= kLongestRow && input->strides.back() == 1 && gives_floats();
  may_broadcast_ = false;
  return form_.needs_rows;
}

bool FormBuilder::sum_across(bool mean) {
  const Layout* input = layout(0);
  const std::optional<c10::DimVector> kept = kept_sizes(graph_, node_);
  if (!kept || !gives(input->dtype) || !(form_.wide || gives(c10::kFloat)) || input->numel() <= 1 ||
      !result().is_contiguous() || result().numel() > kMostSums) {
    return false;
  }
  form_.domain = input->sizes;
  form_.reshaped = *kept;
  form_.sum_factor =
      mean ? static_cast<double>(result().numel()) / static_cast<double>(input->numel()) : 1;
  emit(kernels::StepKind::Copy, operand(0));
  return true;
}

void FormBuilder::result_is_per_row() {
  if (result().rank() == std::ssize(form_.domain)) return;
  form_.reshaped = result().sizes;
  form_.reshaped.push_back(1);
}

std::optional<FusedForm> FormBuilder::finish() && {
  if (!valid_ || form_.steps.empty()) return std::nullopt;
  if (form_.wide && c10::multiply_integers(form_.domain) > kMostForLibrary &&
      std::ranges::any_of(form_.steps, calls_library))
    return std::nullopt;
  // ATen rounds tensors of other dtypes to bfloat16 before it computes.
  bool is_mixed = false;
  node_.for_each_operand([&](ValueId id) {
    const GraphValue& value = graph_.values[id];
    is_mixed |= !value.is_number && value.layout.dtype != c10::kBFloat16 &&
                value.layout.dtype != c10::kBool;
  });
  if (gives(c10::kBFloat16) && is_mixed && form_.steps[0].kind != kernels::StepKind::Copy)
    return std::nullopt;
  // A plain copy keeps every bit, also those of a NaN.
  const Term source = form_.steps[0].operands[0];
  const bool is_plain_copy =
      form_.steps.size() == 1 && form_.steps[0].kind == kernels::StepKind::Copy &&
      source.kind == Term::Kind::Value && graph_.layout(source.index).dtype == c10::kBFloat16;
  if (gives(c10::kBFloat16) && !is_plain_copy)
    emit(kernels::StepKind::RoundToBFloat16,
         {Term::Kind::Step, static_cast<int32_t>(form_.steps.size() - 1)});
  return std::move(form_);
}

}  // namespace firesteel
