#include "cuda/trial.h"

#include <ATen/OpMathType.h>

#include "cuda/tuning.h"

namespace firesteel::cuda {
namespace {

double tolerance_for(c10::ScalarType dtype) {
  return c10::isReducedFloatingType(dtype) ? 3e-2 : dtype == c10::kFloat ? 1e-3 : 1e-8;
}

// Some elements from one end, so that a check needs little memory.
at::Tensor sample_of(at::Tensor tensor, bool from_end) {
  for (int64_t dim = 0; dim < tensor.dim() && tensor.numel() > kMostCompared; ++dim) {
    const int64_t size = tensor.size(dim);
    const int64_t kept = std::max<int64_t>(1, kMostCompared / (tensor.numel() / size));
    tensor = tensor.narrow(dim, from_end ? size - kept : 0, kept);
  }
  return tensor.is_floating_point() ? tensor.to(at::toOpMathType(tensor.scalar_type())) : tensor;
}

// Without the huge numbers that masks are made of.
at::Tensor typical_size(const at::Tensor& sample) {
  constexpr double kLargestHalf = 6e4;
  const at::Tensor sizes = sample.abs();
  return sizes.where(sizes.lt(kLargestHalf), 0).mean();
}

}  // namespace

Trial::Trial(std::span<const Unfused> groups, const Workspace& workspace) : workspace_(workspace) {
  const Graph& graph = workspace.plan().graph;
  for (const Unfused& group : groups) {
    // A result in which everything cancels holds only the rounding of what it is made from.
    at::Tensor floor;
    double tolerance = group.has_halves ? tolerance_for(c10::kHalf) : 0;
    for (const ValueId value : group.loads) {
      if (!c10::isFloatingType(graph.layout(value).dtype)) continue;
      const at::Tensor size = typical_size(sample_of(real(value), false));
      floor = floor.defined() ? floor.minimum(size) : size;
      tolerance = std::max(tolerance, tolerance_for(graph.layout(value).dtype));
    }
    for (const auto [value, is_new] : group.results) {
      const Layout& layout = graph.layout(value);
      const at::Tensor copy = allocate(layout);
      if (!is_new) copy.copy_(real(value));
      copies_.push_back({value, copy, floor, std::max(tolerance, tolerance_for(layout.dtype))});
    }
  }
}

at::Tensor Trial::real(ValueId value) const {
  return tensor_at(workspace_.read(value), workspace_.plan().graph.layout(value));
}

void* Trial::address_of(ValueId value) const {
  const auto copy = std::ranges::find(copies_, value, &Copy::value);
  return copy == copies_.end() ? const_cast<void*>(workspace_.read(value))
                               : copy->tensor.data_ptr();
}

at::Tensor Trial::differs() const {
  at::Tensor any;
  for (const Copy& copy : copies_) {
    for (const bool from_end : {false, true}) {
      if (from_end && copy.tensor.numel() <= kMostCompared) continue;
      const at::Tensor ours = sample_of(copy.tensor, from_end),
                       wanted = sample_of(real(copy.value), from_end);
      at::Tensor agrees = ours.eq(wanted);
      if (wanted.is_floating_point()) {
        at::Tensor size = wanted.abs().nan_to_num(0, 0, 0).add(typical_size(wanted));
        if (copy.floor.defined()) size = size.add(copy.floor);
        agrees = agrees.logical_or(ours.sub(wanted).abs().le(size.mul(copy.tolerance)))
                     .logical_or(ours.isnan().logical_and(wanted.isnan()));
      }
      // Rounding can turn a comparison that was nearly a tie.
      constexpr int64_t kElementsPerTie = 1000;
      const at::Tensor off = agrees.logical_not().sum().gt(wanted.numel() / kElementsPerTie);
      any = any.defined() ? any.logical_or(off) : off;
    }
  }
  return any;
}

void Trial::adopt() const {
  for (const Copy& copy : copies_) real(copy.value).copy_(copy.tensor);
}

}  // namespace firesteel::cuda
