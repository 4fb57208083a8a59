// The layouts that ATen gives the results of the commonest ops. No operand here is empty.
#include <ATen/core/Reduction.h>
#include <c10/util/strides.h>

#include <numeric>

#include "ops/families.h"

namespace firesteel {
namespace {

using Layouts = c10::SmallVector<const Layout*, 3>;

const Layout* tensor_at(const Graph& graph, const Node& node, size_t position) {
  const ValueId value = node.arguments[position].value();
  return value == kNoValue || graph.values[value].is_number ? nullptr : &graph.layout(value);
}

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

// Positive if dimension `a` should lie outside `b`, by the first operand that has an opinion.
int compare_dims(const Layouts& operands, const c10::DimVector& sizes, int64_t a, int64_t b) {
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

// Dense, with the dimensions in the order that the operands have them.
bool ordered_like(const Layouts& operands, c10::DimVector sizes, Layout& result) {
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

// With `Swapped`, ATen's kernel takes the first two operands in the other order.
template <bool Swapped = false>
bool pointwise(const Graph& graph, const Node& node, Layout& result) {
  Layouts operands;
  c10::DimVector sizes;
  for (size_t i = 0; i < node.arguments.size(); ++i) {
    const c10::IValue& constant = node.arguments[i].constant;
    if (constant.isTensor() && constant.toTensor().defined() && constant.toTensor().dim() > 0)
      return false;
    const Layout* operand = tensor_at(graph, node, i);
    if (operand != nullptr && !broadcast_into(sizes, operands.emplace_back(operand)->sizes))
      return false;
  }
  if (Swapped) std::ranges::reverse(operands);
  return ordered_like(operands, std::move(sizes), result);
}

bool contiguous_pointwise(const Graph& graph, const Node& node, Layout& result) {
  return pointwise(graph, node, result) && contiguous(result.sizes, result);
}

bool normalized(const Graph& graph, const Node& node, Layout& result) {
  const Layout& input = *tensor_at(graph, node, 0);
  const c10::DimVector shape = node.arguments[1].constant.toDimVector();
  for (size_t i = 2; i < node.arguments.size(); ++i) {
    const Layout* parameter = tensor_at(graph, node, i);
    if (parameter != nullptr && parameter->sizes != shape) return false;
  }
  return shape.size() <= input.sizes.size() &&
         std::equal(shape.rbegin(), shape.rend(), input.sizes.rbegin()) &&
         contiguous(input.sizes, result);
}

bool reduced(const Graph& graph, const Node& node, Layout& result) {
  std::optional<c10::DimVector> kept = kept_sizes(graph, node);
  if (!kept) return false;
  const Argument* keepdim = find_argument(node, "keepdim");
  if (keepdim != nullptr && keepdim->constant.toBool()) return contiguous(*kept, result);
  const Argument* dims = find_argument(node, "dim");
  if (dims == nullptr || dims->is_none()) return contiguous({}, result);
  if (!dims->constant.isIntList() || dims->constant.toIntList().empty() || kept->empty())
    return false;
  for (const int64_t dim : dims->constant.toDimVector())
    (*kept)[c10::maybe_wrap_dim(dim, std::ssize(*kept))] = -1;
  kept->erase(std::remove(kept->begin(), kept->end(), -1), kept->end());
  return contiguous(*kept, result);
}

bool product_of(const Layout& left, const Layout& right, Layout& result) {
  if (left.rank() < 2 || right.rank() < 2 || left.sizes.back() != right.sizes[right.rank() - 2])
    return false;
  c10::DimVector sizes(left.sizes.begin(), left.sizes.end() - 2);
  if (!broadcast_into(sizes, c10::IntArrayRef(right.sizes).slice(0, right.rank() - 2)))
    return false;
  sizes.append({left.sizes[left.rank() - 2], right.sizes.back()});
  return contiguous(std::move(sizes), result);
}

bool matmul(const Graph& graph, const Node& node, Layout& result) {
  const Layout &left = *tensor_at(graph, node, 0), &right = *tensor_at(graph, node, 1);
  return (name_of(node) != "bmm" || left.sizes[0] == right.sizes[0]) &&
         product_of(left, right, result);
}

bool addmm(const Graph& graph, const Node& node, Layout& result) {
  return product_of(*tensor_at(graph, node, 1), *tensor_at(graph, node, 2), result) &&
         broadcasts_to(tensor_at(graph, node, 0), result.sizes);
}

bool linear(const Graph& graph, const Node& node, Layout& result) {
  const Layout &input = *tensor_at(graph, node, 0), &weight = *tensor_at(graph, node, 1);
  if (weight.rank() != 2 || input.rank() == 0 || input.sizes.back() != weight.sizes[1])
    return false;
  c10::DimVector sizes = input.sizes;
  sizes.back() = weight.sizes[0];
  return broadcasts_to(tensor_at(graph, node, 2), sizes) && contiguous(sizes, result);
}

bool attention(const Graph& graph, const Node& node, Layout& result) {
  const Layout* query = tensor_at(graph, node, 0);
  const c10::DimVector& key = tensor_at(graph, node, 1)->sizes;
  const bool grouped = find_argument(node, "enable_gqa")->constant.toBool();
  if (query->rank() != 4 || key.size() != 4 || key != tensor_at(graph, node, 2)->sizes ||
      key[0] != query->sizes[0] || key[3] != query->sizes[3] ||
      (grouped ? query->sizes[1] % key[1] != 0 : query->sizes[1] != key[1])) {
    return false;
  }
  c10::DimVector scores = query->sizes;
  scores[3] = key[2];
  return broadcasts_to(tensor_at(graph, node, 3), scores) &&
         ordered_like({query}, query->sizes, result);
}

bool embedding(const Graph& graph, const Node& node, Layout& result) {
  c10::DimVector sizes = tensor_at(graph, node, 1)->sizes;
  sizes.push_back(tensor_at(graph, node, 0)->sizes[1]);
  return contiguous(std::move(sizes), result);
}

bool class_loss(const Graph& graph, const Node& node, Layout& result) {
  const Layout &input = *tensor_at(graph, node, 0), &target = *tensor_at(graph, node, 1);
  if (input.rank() != 2 || target.sizes != c10::DimVector{input.sizes[0]} ||
      tensor_at(graph, node, 2) != nullptr) {
    return false;
  }
  const bool by_row = node.arguments[3].constant.toInt() == at::Reduction::None;
  return contiguous(by_row ? target.sizes : c10::DimVector(), result);
}

bool concatenation(const Graph& graph, const Node& node, Layout& result) {
  const auto& parts = node.arguments[0].values;
  c10::DimVector sizes = graph.layout(parts[0]).sizes;
  if (sizes.empty() || !node.arguments[1].constant.isInt()) return false;
  const int64_t dim = c10::maybe_wrap_dim(node.arguments[1].constant.toInt(), std::ssize(sizes));
  int64_t total = 0;
  bool all_channels_last = sizes.size() >= 4;
  for (const ValueId part : parts) {
    const Layout& layout = graph.layout(part);
    if (layout.sizes.size() != sizes.size()) return false;
    total += sizes[dim] = layout.sizes[dim];
    if (layout.sizes != sizes) return false;
    all_channels_last = all_channels_last && layout.strides[1] <= layout.strides.back() &&
                        layout.strides[1] < layout.strides[0] && !layout.is_contiguous();
  }
  sizes[dim] = total;
  return !all_channels_last && contiguous(std::move(sizes), result);
}

}  // namespace

void add_layout_rules(OpTable& table) {
  constexpr auto kRule = &OpInfo::layout;
  table.set(kRule,
            "add sub mul div true_divide pow maximum minimum neg abs relu sqrt rsqrt exp log tanh "
            "sigmoid silu erf sin cos square reciprocal clamp clamp_min clamp_max hardtanh relu6 "
            "hardsigmoid hardswish leaky_relu gelu addcmul addcdiv lerp sign sgn where eq ne lt le "
            "gt ge __and__ __or__ bitwise_and bitwise_or bitwise_not logical_and logical_or "
            "logical_not copy hardtanh_backward hardsigmoid_backward hardswish_backward "
            "softplus_backward",
            pointwise<>);
  table.set(kRule, "rsub threshold_backward leaky_relu_backward", pointwise<true>);
  table.set(kRule, "masked_fill softmax _safe_softmax _softmax log_softmax _log_softmax",
            contiguous_pointwise);
  table.set(kRule, "layer_norm rms_norm", normalized);
  table.set(kRule, "sum mean amax", reduced);
  table.set(kRule, "matmul mm bmm", matmul);
  table.set(kRule, "addmm", addmm);
  table.set(kRule, "linear", linear);
  table.set(kRule, "scaled_dot_product_attention", attention);
  table.set(kRule, "embedding", embedding);
  table.set(kRule, "cross_entropy_loss nll_loss_nd", class_loss);
  table.set(kRule, "cat", concatenation);
}

}  // namespace firesteel
