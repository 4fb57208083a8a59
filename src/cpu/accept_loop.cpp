#include "cpu/kernels.h"
#include "cpu/select_routines.h"
#include "cpu/tuning.h"

namespace firesteel::cpu {
namespace {

bool calls_library(const Assignment& assignment) {
  using enum Primitive;
  constexpr Primitive kCalling[] = {Exp,      Log, Tanh, Sigmoid, Silu,        Erf,       Gelu,
                                    GeluTanh, Sin, Cos,  Softmax, SafeSoftmax, LogSoftmax};
  return std::ranges::find(kCalling, assignment.primitive) != std::end(kCalling);
}

bool is_slow_in_sleef(const Assignment& assignment) {
  const Primitive primitive = assignment.primitive;
  return primitive == Primitive::Log || primitive == Primitive::Erf || primitive == Primitive::Tanh;
}

// In float64.
bool is_quicker_in_aten(const LoopForm& form) {
  const bool has_sleef = simd::active().has_wide_functions;
  return c10::multiply_integers(form.domain) > (has_sleef ? kMostForSleef : kMostForLibrary) &&
         std::ranges::any_of(form.formula.assignments,
                             has_sleef ? is_slow_in_sleef : calls_library);
}

// Where ATen's vector loop would leave elements over, the op stays ATen's.
bool differs_at_nan(const Graph& graph, const Node& node) {
  if (!op_info(node.op).differs_at_nan) return false;
  constexpr int64_t kAtensWidestStride = 32;
  const Layout* x = graph.layout(node.arguments[1]);
  return x == nullptr || !x->dense() || x->numel() % kAtensWidestStride != 0 ||
         is_half(graph.result_layout(node)->dtype);
}

}  // namespace

bool has_kernel(const Graph& graph, const Node& node, const LoopForm& form) {
  bool readable = true;
  form.formula.for_each_value([&](ValueId value) {
    readable &= graph.values[value].is_number || element_of(graph.layout(value).dtype);
  });
  if (!readable || differs_at_nan(graph, node)) return false;
  if (form.needs_rows &&
      (form.domain.back() > kLongestRow || graph.layout(node.arguments[0])->strides.back() != 1))
    return false;
  if (form.sum_factor && graph.result_layout(node)->numel() > kMostSums) return false;
  return form.precision != c10::kDouble || !is_quicker_in_aten(form);
}

}  // namespace firesteel::cpu
