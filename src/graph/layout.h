// All that is known of a tensor without its data.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/DimVector.h>

#include <cstdint>

namespace firesteel {

struct Layout {
  enum class Memory : uint8_t {
    Readable,  // Strided, and its bytes are its values: the only kind that a kernel can address.
    Implied,   // Strided, but conjugated, negated or with no storage. Also what is no tensor.
    Sparse,
  };

  c10::DimVector sizes;
  c10::DimVector strides;  // Empty for a sparse tensor.
  int64_t offset = 0;      // In elements from the start of the storage.
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  Memory memory = Memory::Implied;
  c10::Device device = c10::kMeta;

  // Of an undefined tensor. Every other way to make one says on which device.
  Layout() = default;
  Layout(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype,
         c10::Device device)
      : sizes(sizes), strides(strides), dtype(dtype), memory(Memory::Readable), device(device) {}
  static Layout of(const at::Tensor& tensor);
  static Layout of_number(c10::ScalarType dtype);
  static Layout contiguous(c10::IntArrayRef sizes, c10::ScalarType dtype, c10::Device device);

  // Of new tensors with this one's dtype and device.
  [[nodiscard]] Layout contiguous(c10::IntArrayRef other_sizes) const {
    return contiguous(other_sizes, dtype, device);
  }
  [[nodiscard]] Layout contiguous() const { return contiguous(sizes); }
  [[nodiscard]] Layout channels_last() const;

  [[nodiscard]] int64_t rank() const { return static_cast<int64_t>(sizes.size()); }
  [[nodiscard]] int64_t numel() const;
  [[nodiscard]] int64_t item_bytes() const;
  // The elements from its first in memory to its last, with the gaps between them.
  [[nodiscard]] int64_t span() const;
  [[nodiscard]] bool is_readable() const { return memory == Memory::Readable; }
  [[nodiscard]] bool is_sparse() const { return memory == Memory::Sparse; }
  // Whether the elements fill their memory with no gap and no overlap, in any order.
  [[nodiscard]] bool dense() const;
  [[nodiscard]] bool is_contiguous() const;
  // Whether it is a batch of lines, images or volumes, dense, with the channels of a pixel
  // adjacent.
  [[nodiscard]] bool is_channels_last() const;
  // Whether these sizes and strides address the same elements in the same order.
  [[nodiscard]] bool matches(c10::IntArrayRef other_sizes, c10::IntArrayRef other_strides) const;
  // The strides under which it is read when it is broadcast to those sizes.
  [[nodiscard]] c10::DimVector broadcast_strides(c10::IntArrayRef other_sizes) const;
  bool operator==(const Layout&) const = default;
};

// A tensor over the given memory, on that memory's device.
at::Tensor tensor_on(c10::Storage storage, int64_t offset, const Layout& layout);
// The same for memory that it does not own, from the address of its first element.
at::Tensor tensor_at(const void* first, const Layout& layout);

}  // namespace firesteel
