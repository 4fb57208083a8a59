// The transforms of Winograd's F(2x2, 3x3), each along the columns and then along the rows.
#include "cpu/simd/epilogue.h"
#include "cpu/simd/families.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

template <int Size>
struct Line {
  Floats at[Size];
};

FIRESTEEL_INLINE Line<4> of_input(Line<4> d) {
  return {d.at[0] - d.at[2], d.at[1] + d.at[2], d.at[2] - d.at[1], d.at[1] - d.at[3]};
}
FIRESTEEL_INLINE Line<4> of_filter(Line<3> g) {
  const Floats ends = g.at[0] + g.at[2];
  return {g.at[0], (ends + g.at[1]) * 0.5F, (ends - g.at[1]) * 0.5F, g.at[2]};
}
FIRESTEEL_INLINE Line<2> to_output(Line<4> m) {
  return {m.at[0] + m.at[1] + m.at[2], m.at[1] - m.at[2] - m.at[3]};
}
// The adjoints of the last two.
FIRESTEEL_INLINE Line<3> to_filter(Line<4> u) {
  const Floats ends = (u.at[1] + u.at[2]) * 0.5F;
  return {u.at[0] + ends, (u.at[1] - u.at[2]) * 0.5F, ends + u.at[3]};
}
FIRESTEEL_INLINE Line<4> of_gradient(Line<2> y) {
  return {y.at[0], y.at[0] + y.at[1], y.at[0] - y.at[1], -y.at[1]};
}

// From read(index) for a square of `From` to write(index, value) for one of `To`.
template <int From, int To, Line<To> Along(Line<From>), typename Read, typename Write>
FIRESTEEL_INLINE void transform(Read read, Write write) {
  Line<From> rows[To];
#pragma GCC unroll 4
  for (int x = 0; x < From; ++x) {
    Line<From> column;
#pragma GCC unroll 4
    for (int y = 0; y < From; ++y) column.at[y] = read(y * From + x);
    const Line<To> done = Along(column);
#pragma GCC unroll 4
    for (int y = 0; y < To; ++y) rows[y].at[x] = done.at[y];
  }
#pragma GCC unroll 4
  for (int y = 0; y < To; ++y) {
    const Line<To> done = Along(rows[y]);
#pragma GCC unroll 4
    for (int x = 0; x < To; ++x) write(y * To + x, done.at[x]);
  }
}

// Calls body(first, count), with a constant count for all but the last.
template <typename Body>
FIRESTEEL_INLINE void by_registers(int64_t channels, Body body) {
  int64_t first = 0;
  for (; first + kLanes <= channels; first += kLanes) body(first, kLanes);
  if (first < channels) body(first, channels - first);
}

template <int From, Line<4> Along(Line<From>)>
FIRESTEEL_INLINE void spread(const float* const* pixels, Planes to, int64_t channels) {
  by_registers(channels, [&](int64_t c, int64_t count) __attribute__((always_inline)) {
    transform<From, 4, Along>(
        [&](int i) { return load_some(pixels[i] + c, count); },
        [&](int i, Floats x) { store_some(to.data + i * to.stride + c, count, x); });
  });
}

// Calls put(index, value, first channel, count).
template <int To, Line<To> Along(Line<4>), typename Put>
FIRESTEEL_INLINE bool collect(Planes from, int64_t channels, Put put) {
  Floats zeros{};
  by_registers(channels, [&](int64_t c, int64_t count) __attribute__((always_inline)) {
    transform<4, To, Along>(
        [&](int i) { return load_some(from.data + i * from.stride + c, count); },
        [&](int i, Floats x) __attribute__((always_inline)) {
          zeros = mul_add(x, Floats{}, zeros);
          put(i, x, c, count);
        });
  });
  return across_lanes(zeros, [](Floats a, Floats b) { return a + b; })[0] == 0;
}

}  // namespace

void spread_input(const float* const* pixels, Planes to, int64_t channels) {
  spread<4, of_input>(pixels, to, channels);
}

void spread_gradient(const float* const* pixels, Planes to, int64_t channels) {
  spread<2, of_gradient>(pixels, to, channels);
}

void spread_filters(const Filters& filters, Planes to) {
  constexpr int64_t kTaps = 9, kDepth = 16;
  static constexpr int64_t kInOrder[kTaps] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
  const Filters f = filters;
  alignas(64) float packed[kTaps * kDepth * kPanelWidth];
  for (int64_t column = 0; column < f.columns; column += kPanelWidth) {
    const int64_t width = smaller(kPanelWidth, f.columns - column);
    for (int64_t start = 0; start < f.depth; start += kDepth) {
      const int64_t depth = smaller(kDepth, f.depth - start);
      const float* first = f.data + start * f.depth_stride + column * f.column_stride;
      Product part = {
          .right = first, .right_k = 1, .right_n = f.column_stride, .n = width, .k = depth * kTaps};
      const bool is_by_tap = f.tap_stride != 1;
      if (is_by_tap || f.depth_stride != kTaps) part.right_k = f.depth_stride;
      if (is_by_tap) {
        part.k = depth;
        for (int64_t tap = 0; tap < kTaps; ++tap) {
          part.right = first + tap * f.tap_stride;
          pack(part, packed + tap * kDepth * kPanelWidth);
        }
      } else {
        if (f.depth_stride != kTaps) {
          part.taps = kInOrder;
          part.used_taps = kTaps;
        }
        pack(part, packed);
      }
      const int64_t along = (is_by_tap ? kDepth : 1) * kPanelWidth,
                    across = (is_by_tap ? 1 : kTaps) * kPanelWidth;
      const int64_t step = f.is_flipped ? -along : along;
      for (int64_t k = 0; k < depth; ++k) {
        const float* taps = packed + k * across + (f.is_flipped ? (kTaps - 1) * along : 0);
        float* row = to.data + column * f.depth + (start + k) * kPanelWidth;
        for (int64_t j = 0; j < width; j += kLanes) {
          transform<3, 4, of_filter>([&](int i) { return load(taps + i * step + j); },
                                     [&](int i, Floats x) { store(row + i * to.stride + j, x); });
        }
      }
    }
  }
}

bool collect_output(Planes from, float* out, const int64_t* offsets, int64_t channels,
                    const Epilogue& epilogue) {
  const Epilogue e = epilogue;
  const bool is_finite = collect<2, to_output>(
      from, channels,
      [&](int i, Floats x, int64_t c, int64_t count) __attribute__((always_inline)) {
        if (offsets[i] >= 0)
          store_some(out + offsets[i] + c, count, finish(e, x, offsets[i], c, count));
      });
  for (int i = 0; i < 4; ++i) {
    if (offsets[i] >= 0) activate(e, out + offsets[i], 0, 1, channels);
  }
  return is_finite;
}

bool collect_filters(Planes from, float* out, int64_t tap_stride, int64_t channels) {
  return collect<3, to_filter>(from, channels, [&](int i, Floats x, int64_t c, int64_t count) {
    store_some(out + i * tap_stride + c, count, x);
  });
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
