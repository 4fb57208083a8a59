// 3x3 convolutions by Winograd's F(2x2, 3x3): each tile of 2x2 results takes 16 multiplications for
// a pair of channels, in place of 36.
//
// Larger tiles would save more, and are not eager. Only in this one does each result depend on no
// pixel outside its own window, and its only factor is a half. So small integers stay exact, and a
// large value spoils no neighbour. An infinity could still become NaN, so whoever meets a sum that
// is not finite starts again by the direct way.
#include "cpu/convolution.h"
#include "cpu/multiply.h"
#include "cpu/threads.h"

namespace firesteel::cpu {
namespace {

using Kind = ConvolutionForm::Kind;
using simd::kPlanes, simd::kProductPanel;

// Apart by an odd number of lines, so that they do not share sets of the cache.
class PlaneBuffer {
 public:
  explicit PlaneBuffer(int64_t floats)
      : stride_((divide_up(floats, kCacheLineFloats) | 1) * kCacheLineFloats),
        memory_(Buffer::of_floats(floats == 0 ? 0 : kPlanes * stride_)) {}
  [[nodiscard]] simd::Planes at(int64_t offset) const {
    return {memory_.floats() + offset, stride_};
  }

 private:
  int64_t stride_;
  Buffer memory_;
};

float* plane(simd::Planes planes, int64_t index) { return planes.data + index * planes.stride; }

class Tiles {
 public:
  explicit Tiles(const Image& results)
      : down_(divide_up(results.sizes[1], 2)),
        across_(divide_up(results.sizes[2], 2)),
        count(results.samples * down_ * across_) {}

  // Of the square that starts so far before the tile. Outside the image they are -1.
  template <int Side>
  [[nodiscard]] std::array<int64_t, size_t{Side} * Side> offsets(const Image& image, int64_t tile,
                                                                 Axes before = {}) const {
    const int64_t top = tile / across_ % down_ * 2 - before[1],
                  left = tile % across_ * 2 - before[2];
    const int64_t sample = tile / across_ / down_ * image.sample_stride;
    std::array<int64_t, size_t{Side} * Side> all;
    for (int64_t i = 0; i < std::ssize(all); ++i) {
      const int64_t y = top + i / Side, x = left + i % Side;
      const bool is_inside = y >= 0 && y < image.sizes[1] && x >= 0 && x < image.sizes[2];
      all[i] = is_inside ? sample + y * image.strides[1] + x * image.strides[2] : -1;
    }
    return all;
  }

  // Gives each of those tiles a row of the planes.
  template <int Side>
  void spread(const Image& image, Axes before, int64_t begin, int64_t end, simd::Planes to) const {
    const std::vector<float> zeros(image.channels);
    const simd::WinogradRoutines& routines = simd::active().winograd;
    for (int64_t tile = begin; tile < end; ++tile, to.data += image.channels) {
      const float* pixels[Side * Side];
      std::ranges::transform(offsets<Side>(image, tile, before), pixels, [&](int64_t offset) {
        return offset < 0 ? zeros.data() : image.data + offset;
      });
      (Side == 4 ? routines.spread_input : routines.spread_gradient)(pixels, to, image.channels);
    }
  }

 private:
  int64_t down_, across_;

 public:
  const int64_t count;
};

// Of the transformed tiles and the transformed filters, the fewer are made once for all threads.
// The others are made by the thread that uses them, and stay in its cache.
bool convolve_tiles(const Image& input, Axes before, const simd::Filters& filters,
                    const Image& output, const Result& result) {
  const Tiles tiles(output);
  const int64_t ins = filters.depth, outs = filters.columns,
                chunks = divide_up(outs, kProductPanel);
  const int64_t work = kPlanes * work_of(tiles.count, outs, ins), threads = threads_for(work);
  const int64_t most =
      std::clamp(divide_up(tiles.count * (tiles.count > outs ? 1 : chunks), threads),
                 kFewestBlockTiles, kMostBlockTiles);
  const bool shares_filters = tiles.count > outs || chunks < threads;
  const int64_t height =
      shares_filters ? most : divide_up(tiles.count, divide_up(tiles.count, 2 * kMostBlockTiles));
  const int64_t blocks = divide_up(tiles.count, height);
  const bool shares_tiles = !shares_filters || blocks < threads;

  const auto spread_chunk = [&](int64_t chunk, simd::Planes to) {
    simd::Filters part = filters;
    part.data += chunk * kProductPanel * filters.column_stride;
    part.columns = std::min(kProductPanel, outs - chunk * kProductPanel);
    simd::active().winograd.spread_filters(part, to);
  };
  const int64_t chunk_floats = ins * kProductPanel;
  const PlaneBuffer all_filters(shares_filters ? chunks * chunk_floats : 0),
      all_tiles(shares_tiles ? tiles.count * ins : 0);
  if (shares_filters) {
    share_out(chunks, kPlanes * ins * outs, [&](int64_t begin, int64_t end) {
      for (int64_t chunk = begin; chunk < end; ++chunk)
        spread_chunk(chunk, all_filters.at(chunk * chunk_floats));
    });
  }
  if (shares_tiles) {
    share_out(tiles.count, kPlanes * tiles.count * ins, [&](int64_t begin, int64_t end) {
      tiles.spread<4>(input, before, begin, end, all_tiles.at(begin * ins));
    });
  }

  std::atomic<bool> is_finite = true;
  const auto multiply_block = [&](int64_t block, simd::Planes left, int64_t chunk,
                                  simd::Planes right, simd::Planes sums) {
    const int64_t first = block * height, rows = std::min(height, tiles.count - first);
    const int64_t column = chunk * kProductPanel, width = std::min(kProductPanel, outs - column);
    for (int64_t i = 0; i < kPlanes; ++i) {
      multiply_here({.left = plane(left, i),
                     .left_m = ins,
                     .left_k = 1,
                     .out = plane(sums, i),
                     .out_m = kProductPanel,
                     .m = rows,
                     .n = width,
                     .k = ins,
                     .packed = plane(right, i)});
    }
    const simd::Epilogue epilogue = shifted(result.epilogue, 0, column);
    for (int64_t row = 0; row < rows; ++row, sums.data += kProductPanel) {
      if (!simd::active().winograd.collect_output(sums, result.data + column,
                                                  tiles.offsets<2>(output, first + row).data(),
                                                  width, epilogue))
        is_finite = false;
    }
  };
  const int64_t across = shares_tiles ? chunks : 1;
  take_turns((shares_filters ? blocks : 1) * across, work, [&](auto next) {
    const PlaneBuffer sums(height * kProductPanel), own(!shares_filters ? chunk_floats
                                                        : shares_tiles  ? 0
                                                                        : height * ins);
    for (int64_t task = next(); task >= 0; task = next()) {
      const int64_t block = task / across, chunk = task % across;
      if (!shares_filters) {
        spread_chunk(chunk, own.at(0));
        for (int64_t each = 0; each < blocks; ++each)
          multiply_block(each, all_tiles.at(each * height * ins), chunk, own.at(0), sums.at(0));
      } else if (!shares_tiles) {
        tiles.spread<4>(input, before, block * height, std::min(tiles.count, (block + 1) * height),
                        own.at(0));
        for (int64_t each = 0; each < chunks; ++each)
          multiply_block(block, own.at(0), each, all_filters.at(each * chunk_floats), sums.at(0));
      } else {
        multiply_block(block, all_tiles.at(block * height * ins), chunk,
                       all_filters.at(chunk * chunk_floats), sums.at(0));
      }
    }
  });
  return is_finite;
}

bool correlate_tiles(const Image& input, Axes before, const Image& gradient, const Result& result) {
  const Tiles tiles(gradient);
  const int64_t ins = input.channels, outs = gradient.channels;
  const int64_t height = divide_up(tiles.count, divide_up(tiles.count, kMostGradientTiles));
  const PlaneBuffer inputs(height * ins), gradients(height * outs), sums(ins * outs);
  const int64_t bands = std::clamp<int64_t>(at::get_num_threads() / kPlanes, 1, ins);
  for (int64_t first = 0; first < tiles.count; first += height) {
    const int64_t count = std::min(height, tiles.count - first);
    share_out(count, kPlanes * count * (ins + outs), [&](int64_t begin, int64_t end) {
      tiles.spread<4>(input, before, first + begin, first + end, inputs.at(begin * ins));
      tiles.spread<2>(gradient, {}, first + begin, first + end, gradients.at(begin * outs));
    });
    take_turns(kPlanes * bands, kPlanes * work_of(ins, outs, count), [&](auto next) {
      for (int64_t task = next(); task >= 0; task = next()) {
        const int64_t i = task / bands, row = ins * (task % bands) / bands;
        multiply_here({.left = plane(inputs.at(row), i),
                       .left_m = 1,
                       .left_k = ins,
                       .right = plane(gradients.at(0), i),
                       .right_k = outs,
                       .right_n = 1,
                       .out = plane(sums.at(row * outs), i),
                       .out_m = outs,
                       .m = ins * (task % bands + 1) / bands - row,
                       .n = outs,
                       .k = count,
                       .adds = first > 0});
      }
    });
  }
  constexpr int64_t kTaps = 9;
  const Buffer turned = Buffer::of_floats(ins * kTaps * outs);
  std::atomic<bool> is_finite = true;
  share_out(ins, kPlanes * ins * outs, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      if (!simd::active().winograd.collect_filters(
              sums.at(row * outs), turned.floats() + row * kTaps * outs, outs, outs))
        is_finite = false;
    }
  });
  store_turned(turned.floats(), result.data, ins * kTaps, outs);
  return is_finite;
}

}  // namespace

bool winograd_pays(const Graph& graph, const ConvolutionForm& form) {
  constexpr Axes kOnes = {1, 1, 1};
  const Layout& results = graph.layout(form.kind == Kind::InputGradient ? form.input : form.output);
  if (form.weight == kNoValue || form.dtype != c10::kFloat || results.rank() != 4 ||
      form.groups != 1 || form.window != Axes{1, 3, 3} || form.stride != kOnes ||
      form.dilation != kOnes)
    return false;
  const c10::DimVector &sizes = results.sizes, &weights = graph.layout(form.weight).sizes;
  const auto tiles =
      static_cast<double>(sizes[0] * divide_up(sizes[2], 2) * divide_up(sizes[3], 2));
  const double of_tile = kPlanes + kCostOfTile / static_cast<double>(weights[0]) +
                         kCostOfTile / static_cast<double>(weights[1]);
  return tiles * of_tile + kCostOfFilter <
         kWorthOfWinograd * static_cast<double>(sizes[0] * sizes[2] * sizes[3] * form.taps());
}

bool by_winograd(const ConvolutionForm& form, const Result& result, const Workspace& workspace) {
  Image input(workspace, form.input), output(workspace, form.output);
  const Image weight(workspace, form.weight);
  const auto* filters = reinterpret_cast<const float*>(weight.source);
  if (form.kind == Kind::InputGradient) {
    output.pad({}, output.sizes);
    return convolve_tiles(output, {0, 2 - form.padding[1], 2 - form.padding[2]},
                          {filters, output.channels, weight.sample_stride, input.channels,
                           weight.channel_stride, weight.strides[2], true},
                          input, result);
  }
  input.pad({}, input.sizes, true);
  if (form.kind == Kind::WeightGradient) {
    output.pad({}, output.sizes);
    return correlate_tiles(input, form.padding, output, result);
  }
  return convolve_tiles(input, form.padding,
                        {filters, input.channels, weight.channel_stride, output.channels,
                         weight.sample_stride, weight.strides[2], false},
                        output, result);
}

}  // namespace firesteel::cpu
