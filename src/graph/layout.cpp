#include "graph/layout.h"

#include <c10/core/Contiguity.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

namespace firesteel {

Layout Layout::of(const at::Tensor& tensor) {
  Layout layout(tensor.sizes(), {}, tensor.scalar_type(), tensor.device());
  if (tensor.layout() != c10::kStrided) {
    layout.memory = Memory::Sparse;
    return layout;
  }
  layout.strides.assign(tensor.strides().begin(), tensor.strides().end());
  layout.offset = tensor.storage_offset();
  if (!tensor.has_storage() || tensor.is_conj() || tensor.is_neg() || tensor.is_quantized() ||
      tensor._is_zerotensor())
    layout.memory = Memory::Implied;
  return layout;
}

Layout Layout::of_number(c10::ScalarType dtype) {
  Layout layout;
  layout.dtype = dtype;
  return layout;
}

Layout Layout::contiguous(c10::IntArrayRef sizes, c10::ScalarType dtype, c10::Device device) {
  return {sizes, c10::contiguous_strides(sizes), dtype, device};
}

Layout Layout::channels_last() const {
  Layout layout = contiguous();
  for (int64_t dim = 2; dim < rank(); ++dim) layout.strides[dim] *= sizes[1];
  layout.strides[1] = 1;
  return layout;
}

int64_t Layout::numel() const { return c10::multiply_integers(sizes); }

int64_t Layout::item_bytes() const { return static_cast<int64_t>(c10::elementSize(dtype)); }

int64_t Layout::span() const {
  int64_t last = 0;
  for (int64_t dim = 0; dim < rank(); ++dim) last += (sizes[dim] - 1) * strides[dim];
  return numel() == 0 ? 0 : last + 1;
}

bool Layout::dense() const {
  return !is_sparse() && c10::_compute_non_overlapping_and_dense<int64_t>(sizes, strides);
}

bool Layout::is_contiguous() const {
  return !is_sparse() && matches(sizes, c10::contiguous_strides(sizes));
}

bool Layout::matches(c10::IntArrayRef other_sizes, c10::IntArrayRef other_strides) const {
  if (other_sizes != c10::IntArrayRef(sizes)) return false;
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    if (other_strides[dim] != strides[dim] && sizes[dim] > 1) return numel() == 0;
  }
  return true;
}

bool Layout::is_channels_last() const {
  return rank() >= 3 && is_readable() && matches(sizes, channels_last().strides);
}

c10::DimVector Layout::broadcast_strides(c10::IntArrayRef other_sizes) const {
  c10::DimVector spread(other_sizes.size(), 0);
  const int64_t missing = std::ssize(other_sizes) - rank();
  for (int64_t dim = std::max<int64_t>(0, -missing); dim < rank(); ++dim) {
    if (sizes[dim] != 1) spread[dim + missing] = strides[dim];
  }
  return spread;
}

at::Tensor tensor_on(c10::Storage storage, int64_t offset, const Layout& layout) {
  const c10::DispatchKeySet keys(
      c10::computeDispatchKey(layout.dtype, c10::kStrided, storage.device()));
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), keys, c10::scalarTypeToTypeMeta(layout.dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(layout.sizes, layout.strides, offset);
  return tensor;
}

at::Tensor tensor_at(const void* first, const Layout& layout) {
  return tensor_on(
      {c10::Storage::use_byte_size_t(), static_cast<size_t>(layout.span() * layout.item_bytes()),
       c10::DataPtr(const_cast<void*>(first), layout.device)},
      0, layout);
}

}  // namespace firesteel
