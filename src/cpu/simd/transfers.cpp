// Moves blocks between tiles and memory that a routine cannot use in place. The compiler
// vectorises.
#include <type_traits>

#include "cpu/simd/families.h"
#include "cpu/simd/halves.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

// A copy keeps every bit, which the instructions for float16 do not for a signalling NaN.
template <typename Half>
FIRESTEEL_INLINE Floats widened(const Half* from) {
  const Floats x = load(from);
  if constexpr (std::is_same_v<Half, BFloat16>) return x;
  return x != x ? beyond_finite(extended(load_shorts(from))) : x;
}

// A routine has rounded it already.
template <typename Half>
FIRESTEEL_INLINE Shorts narrowed(Floats x) {
  const Unsigned raw = as_unsigned(x);
  if constexpr (std::is_same_v<Half, BFloat16>) return __builtin_convertvector(raw >> 16, Shorts);
  const Unsigned nan = (raw >> 16 & 0x8000) | 0x7C00 | (raw >> 13 & 0x3FF);
  return __builtin_convertvector(x != x ? nan : extended(to_float16(x)), Shorts);
}

// Short rows that follow one another are one long row.
FIRESTEEL_INLINE void join_rows(Strided memory, Tile tile, int64_t& rows, int64_t& columns) {
  if (tile.row_stride != columns || memory.row_stride != columns * memory.column_stride) return;
  columns *= rows;
  rows = 1;
}

template <typename Half, typename Lane>
void gather_halves(Strided memory, Tile tile, int64_t rows, int64_t columns) {
  join_rows(memory, tile, rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    const Half* from = static_cast<const Half*>(memory.data) + row * memory.row_stride;
    Lane* to = reinterpret_cast<Lane*>(tile.data) + row * tile.row_stride;
    int64_t i = 0;
    if constexpr (std::is_same_v<Lane, float>) {
      for (; memory.column_stride == 1 && i + kLanes <= columns; i += kLanes)
        store(to + i, widened(from + i));
    }
    for (; i < columns; i += kLanes) {
      const int64_t count = smaller(columns - i, kLanes);
      Half lanes[kLanes] = {};
      for (int64_t j = 0; j < count; ++j) lanes[j] = from[(i + j) * memory.column_stride];
      const Floats x = widened(lanes);
      for (int64_t j = 0; j < count; ++j) to[i + j] = x[j];
    }
  }
}

template <typename Half>
void scatter_halves(Strided memory, Tile tile, int64_t rows, int64_t columns) {
  join_rows(memory, tile, rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = tile.data + row * tile.row_stride;
    uint16_t* to = static_cast<uint16_t*>(memory.data) + row * memory.row_stride;
    int64_t i = 0;
    for (; memory.column_stride == 1 && i + kLanes <= columns; i += kLanes) {
      const Shorts raw = narrowed<Half>(load(from + i));
      __builtin_memcpy(to + i, &raw, sizeof raw);
    }
    for (; i < columns; i += kLanes) {
      const int64_t count = smaller(columns - i, kLanes);
      const Shorts raw = narrowed<Half>(load_some(from + i, count));
      for (int64_t j = 0; j < count; ++j) to[(i + j) * memory.column_stride] = raw[j];
    }
  }
}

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
        block[i] = load_some(from + (row + smaller(i, height - 1)) * from_stride + column, width);
      transpose(block);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        if (i < width) store_some(to + (column + i) * to_stride + row, height, block[i]);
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
    case Element::BFloat16: return gather_halves<BFloat16, Lane>;
    case Element::Float16: return gather_halves<Float16, Lane>;
    case Element::Bool: return gather_as<Truth, Lane>;
    case Element::Int8: return gather_as<int8_t, Lane>;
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
  if (element == Element::BFloat16) return scatter_halves<BFloat16>;
  if (element == Element::Float16) return scatter_halves<Float16>;
  if (element == Element::Bool) return scatter_as<bool>;
  return element == Element::Float32 ? scatter_floats : nullptr;
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
