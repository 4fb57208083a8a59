// Moves blocks between tiles and memory that a step cannot use in place. The compiler vectorises.
#include "kernels/families.h"
#include "kernels/vector.h"

namespace firesteel::kernels::FIRESTEEL_ISA {
namespace {

struct BFloat16 {
  uint16_t raw;
  explicit operator float() const { return __builtin_bit_cast(float, uint32_t{raw} << 16U); }
};

template <typename T>
void gather_as(Strided memory, Tile tile, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const T* __restrict from = static_cast<const T*>(memory.data) + row * memory.row_stride;
    float* __restrict to = tile.data + row * tile.row_stride;
    if (memory.column_stride == 1) {
      for (int64_t i = 0; i < columns; ++i) to[i] = static_cast<float>(from[i]);
    } else {
      for (int64_t i = 0; i < columns; ++i)
        to[i] = static_cast<float>(from[i * memory.column_stride]);
    }
  }
}

template <typename T>
void scatter_as(Strided memory, Tile tile, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const float* __restrict from = tile.data + row * tile.row_stride;
    T* __restrict to = static_cast<T*>(memory.data) + row * memory.row_stride;
    if (memory.column_stride == 1) {
      for (int64_t i = 0; i < columns; ++i) to[i] = static_cast<T>(from[i]);
    } else {
      for (int64_t i = 0; i < columns; ++i) to[i * memory.column_stride] = static_cast<T>(from[i]);
    }
  }
}

}  // namespace

TransferKernel gather(Element element) {
  switch (element) {
    case Element::Float32: return gather_as<float>;
    case Element::Float64: return gather_as<double>;
    case Element::BFloat16: return gather_as<BFloat16>;
    case Element::Bool:
    case Element::UInt8: return gather_as<uint8_t>;
    case Element::Int32: return gather_as<int32_t>;
    case Element::Int64: return gather_as<int64_t>;
  }
  return nullptr;
}

TransferKernel scatter(Element element) {
  return element == Element::Bool ? scatter_as<bool> : scatter_as<float>;
}

}  // namespace firesteel::kernels::FIRESTEEL_ISA
