#include "ops/layout_rules.h"

#include <c10/util/strides.h>

#include <numeric>

#include "ops/op_info.h"

namespace firesteel {
namespace {

// Positive if dimension `a` should lie outside `b`, by the first operand that has an opinion.
int compare_dims(c10::ArrayRef<const Layout*> operands, const c10::DimVector& sizes, int64_t a,
                 int64_t b) {
  for (const Layout* operand : operands) {
    const auto stride = [&](int64_t dim) {
      const int64_t own = dim - (std::ssize(sizes) - operand->rank());
      return own < 0 || operand->sizes[own] != sizes[dim] ? 0 : operand->strides[own];
    };
    if (stride(a) == 0 || stride(b) == 0) continue;
    if (stride(a) != stride(b)) return stride(a) > stride(b) ? 1 : -1;
    if (sizes[a] > sizes[b]) return 1;
  }
  return 0;
}

bool elementwise(const Graph& graph, const Node& node, bool is_reversed, Layout& result) {
  c10::SmallVector<const Layout*, 3> operands;
  c10::DimVector sizes;
  for (size_t i = 0; i < node.arguments.size(); ++i) {
    const c10::IValue& constant = node.arguments[i].constant;
    if (constant.isTensor() && constant.toTensor().defined() && constant.toTensor().dim() > 0)
      return false;
    const Layout* operand = graph.layout(node.arguments[i]);
    if (operand != nullptr && !broadcast_into(sizes, operands.emplace_back(operand)->sizes))
      return false;
  }
  if (is_reversed) std::ranges::reverse(operands);
  return ordered_like(operands, std::move(sizes), result);
}

}  // namespace

bool broadcast_into(c10::DimVector& sizes, c10::IntArrayRef other) {
  if (other.size() > sizes.size()) sizes.insert(sizes.begin(), other.size() - sizes.size(), 1);
  for (size_t i = 0; i < other.size(); ++i) {
    int64_t& size = sizes[sizes.size() - other.size() + i];
    if (size != other[i] && size != 1 && other[i] != 1) return false;
    if (size == 1) size = other[i];
  }
  return true;
}

bool broadcasts_to(const Layout* layout, const c10::DimVector& sizes) {
  c10::DimVector both = sizes;
  return layout == nullptr || (broadcast_into(both, layout->sizes) && both == sizes);
}

bool contiguous(c10::DimVector sizes, Layout& result) {
  result.strides = c10::contiguous_strides(sizes);
  result.sizes = std::move(sizes);
  return true;
}

bool ordered_like(c10::ArrayRef<const Layout*> operands, c10::DimVector sizes, Layout& result) {
  const auto fills = [&](const Layout* operand) { return operand->sizes == sizes; };
  if (std::ranges::all_of(operands, fills) && std::ranges::all_of(operands, &Layout::is_contiguous))
    return contiguous(std::move(sizes), result);
  c10::DimVector inner_first(sizes.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  for (int64_t next = 1; next < std::ssize(sizes); ++next) {
    for (int64_t moving = next, other = next - 1; other >= 0; --other) {
      const int order = compare_dims(operands, sizes, inner_first[other], inner_first[moving]);
      if (order < 0) break;
      if (order > 0) std::swap(inner_first[other], inner_first[std::exchange(moving, other)]);
    }
  }
  result.strides.resize(sizes.size());
  int64_t stride = 1;
  for (const int64_t dim : inner_first)
    result.strides[dim] = std::exchange(stride, stride * sizes[dim]);
  result.sizes = std::move(sizes);
  return true;
}

bool like_operands(const Graph& graph, const Node& node, Layout& result) {
  return elementwise(graph, node, false, result);
}

bool like_operands_reversed(const Graph& graph, const Node& node, Layout& result) {
  return elementwise(graph, node, true, result);
}

bool like_first(const Graph& graph, const Node& node, Layout& result) {
  const Layout* first = graph.layout(node.arguments[0]);
  if (first == nullptr || !first->dense() || !constant_of(node, "memory_format").isNone())
    return false;
  result.sizes = first->sizes;
  result.strides = first->strides;
  return true;
}

bool broadcast_contiguous(const Graph& graph, const Node& node, Layout& result) {
  return like_operands(graph, node, result) && contiguous(result.sizes, result);
}

}  // namespace firesteel
