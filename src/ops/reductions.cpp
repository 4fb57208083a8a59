// Ops that combine many elements: sums, norms and losses.
#include <cfloat>

#include "ops/families.h"
#include "ops/form_builder.h"

namespace firesteel {
namespace {

using enum kernels::StepKind;
using kernels::StepKind;

bool over_named_dim(FormBuilder& b) {
  const Argument* argument = b.argument("dim");
  if (argument == nullptr)
    return b.layout(0) != nullptr && b.layout(0)->rank() == 1 && b.over_rows(0);
  const c10::IValue& dim = argument->constant;
  if (dim.isInt()) return b.over_rows(dim.toInt());
  return dim.isIntList() && dim.toIntList().size() == 1 && b.over_rows(dim.toIntList()[0]);
}

template <StepKind Kind>
bool along_rows(FormBuilder& b) {
  if (!over_named_dim(b)) return false;
  b.emit(Kind, b.operand(0));
  if (kernels::info(Kind).reduces) b.result_is_per_row();
  return true;
}

template <bool Mean>
bool sum(FormBuilder& b) {
  if (!over_named_dim(b)) return b.sum_across(Mean);
  b.emit(Mean ? RowMean : RowSum, b.operand(0));
  b.result_is_per_row();
  return true;
}

bool over_normalized_shape(FormBuilder& b) {
  const c10::IValue& shape = b.argument("normalized_shape")->constant;
  return shape.isList() && shape.toListRef().size() == 1 && b.over_rows(-1);
}

void apply_affine(FormBuilder& b, Term x) {
  if (b.argument("weight") != nullptr) x = b.emit(Mul, x, b.operand("weight"));
  if (b.argument("bias") != nullptr) b.emit(Add, x, b.operand("bias"));
}

bool layer_norm(FormBuilder& b) {
  if (!over_normalized_shape(b)) return false;
  apply_affine(b, b.emit(Standardize, b.operand(0), b.operand("eps")));
  return true;
}

bool rms_norm(FormBuilder& b) {
  if (!over_normalized_shape(b)) return false;
  const Term x = b.operand(0);
  const Term epsilon = b.operand("eps", b.gives(c10::kDouble) ? DBL_EPSILON : FLT_EPSILON);
  const Term power = b.emit(RowMean, b.emit(Mul, x, x));
  apply_affine(b, b.emit(Mul, x, b.emit(Rsqrt, b.emit(Add, power, epsilon))));
  return true;
}

// The spectral and nuclear norms of a matrix take singular values, which NaN has none of.
bool may_decompose(const Graph& graph, const Node& node) {
  const c10::IValue order = constant_of(node, "ord"), dims = constant_of(node, "dim");
  if (order.isString()) return order.toStringView() != "fro";
  const int64_t rank =
      dims.isNone() ? graph.layout(node.arguments[0].value()).rank() : std::ssize(dims.toListRef());
  return !order.isNone() && rank != 1;
}

}  // namespace

void add_reduction_ops(OpTable& table) {
  constexpr OpClass kTotal = OpClass::Total;
  table.add("sum", {.op_class = kTotal, .fuse = sum<false>});
  table.add("amax", {.op_class = kTotal, .fuse = along_rows<RowMax>});
  table.add("mean", {.op_class = kTotal, .fuse = sum<true>});
  table.add("softmax _softmax", {.op_class = kTotal, .fuse = along_rows<Softmax>});
  table.add("log_softmax _log_softmax", {.op_class = kTotal, .fuse = along_rows<LogSoftmax>});
  table.add("_safe_softmax", {.op_class = kTotal, .fuse = along_rows<SafeSoftmax>});
  table.add("layer_norm", {.op_class = kTotal, .fuse = layer_norm});
  table.add("rms_norm", {.op_class = kTotal, .fuse = rms_norm});
  table.add("batch_norm native_batch_norm instance_norm",
            {.op_class = kTotal, .updates_statistics = true});
  table.add(
      "max min amin argmax argmin all any prod nansum var std var_mean logsumexp cumsum cumprod "
      "norm linalg_vector_norm sort argsort topk glu mse_loss l1_loss "
      "smooth_l1_loss binary_cross_entropy_with_logits native_batch_norm_backward",
      {.op_class = kTotal});
  table.add("linalg_norm", {.op_class = kTotal, .raises_if = may_decompose});
  table.add(
      "cross_entropy_loss nll_loss nll_loss_nd nll_loss_forward nll_loss_backward "
      "binary_cross_entropy",
      {.op_class = OpClass::Checked});
}

}  // namespace firesteel
