// Moves blocks between tiles and memory that a routine cannot use in place. The compiler
// vectorises.
#include "cpu/simd/families.h"
#include "cpu/simd/vector.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

struct BFloat16 {
  uint16_t raw;
  // A routine has rounded it already.
  explicit BFloat16(float x) : raw(__builtin_bit_cast(uint32_t, x) >> 16U) {}
  explicit operator double() const { return static_cast<float>(*this); }
  explicit operator float() const { return __builtin_bit_cast(float, uint32_t{raw} << 16U); }
};

// Any byte but zero is true. A view of other memory may hold such bytes.
struct Truth {
  uint8_t raw;
  explicit operator double() const { return static_cast<float>(*this); }
  explicit operator float() const { return static_cast<float>(raw < 1 ? raw : uint8_t{1}); }
};

template <typename T, typename Lane = float>
void gather_as(Strided memory, Tile tile, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const T* __restrict from = static_cast<const T*>(memory.data) + row * memory.row_stride;
    Lane* __restrict to = reinterpret_cast<Lane*>(tile.data) + row * tile.row_stride;
    if (memory.column_stride == 1) {
      for (int64_t i = 0; i < columns; ++i) to[i] = static_cast<Lane>(from[i]);
    } else {
      for (int64_t i = 0; i < columns; ++i)
        to[i] = static_cast<Lane>(from[i * memory.column_stride]);
    }
  }
}

template <typename T, typename Lane = float>
void scatter_as(Strided memory, Tile tile, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const Lane* __restrict from = reinterpret_cast<Lane*>(tile.data) + row * tile.row_stride;
    T* __restrict to = static_cast<T*>(memory.data) + row * memory.row_stride;
    if (memory.column_stride == 1) {
      for (int64_t i = 0; i < columns; ++i) to[i] = static_cast<T>(from[i]);
    } else {
      for (int64_t i = 0; i < columns; ++i) to[i * memory.column_stride] = static_cast<T>(from[i]);
    }
  }
}

void copy_transposed(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                     int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t width = smaller(columns - column, kLanes);
    for (int64_t row = 0; row < rows; row += kLanes) {
      const int64_t height = smaller(rows - row, kLanes);
      Floats block[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i)
        block[i] = load_first(from + (row + smaller(i, height - 1)) * from_stride + column, width);
      transpose(block);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        if (i < width) store_first(to + (column + i) * to_stride + row, height, block[i]);
      }
    }
  }
}

bool is_transposed(Strided memory, int64_t rows) {
  return memory.row_stride == 1 && memory.column_stride > 1 && rows >= kLanes / 2;
}

void gather_floats(Strided memory, Tile tile, int64_t rows, int64_t columns) {
  if (!is_transposed(memory, rows)) return gather_as<float>(memory, tile, rows, columns);
  // NOLINTNEXTLINE(readability-suspicious-call-argument)
  copy_transposed(static_cast<const float*>(memory.data), memory.column_stride, tile.data,
                  tile.row_stride, columns, rows);
}

void scatter_floats(Strided memory, Tile tile, int64_t rows, int64_t columns) {
  if (!is_transposed(memory, rows)) return scatter_as<float>(memory, tile, rows, columns);
  copy_transposed(tile.data, tile.row_stride, static_cast<float*>(memory.data),
                  memory.column_stride, rows, columns);
}

template <typename Lane>
Transfer gather_into(Element element) {
  switch (element) {
    case Element::Float32: return gather_as<float, Lane>;
    case Element::Float64: return gather_as<double, Lane>;
    case Element::BFloat16: return gather_as<BFloat16, Lane>;
    case Element::Bool: return gather_as<Truth, Lane>;
    case Element::UInt8: return gather_as<uint8_t, Lane>;
    case Element::Int32: return gather_as<int32_t, Lane>;
    case Element::Int64: return gather_as<int64_t, Lane>;
  }
  return nullptr;
}

}  // namespace

Transfer gather(Element element) {
  return element == Element::Float32 ? gather_floats : gather_into<float>(element);
}

Transfer wide_gather(Element element) { return gather_into<double>(element); }

Transfer wide_scatter(Element element) {
  if (element == Element::Float64) return scatter_as<double, double>;
  return element == Element::Bool ? scatter_as<bool, double> : nullptr;
}

Transfer scatter(Element element) {
  if (element == Element::BFloat16) return scatter_as<BFloat16>;
  if (element == Element::Bool) return scatter_as<bool>;
  return element == Element::Float32 ? scatter_floats : nullptr;
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
