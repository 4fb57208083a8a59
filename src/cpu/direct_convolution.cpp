// A convolution and its two gradients are products whose left operand is a list of offsets into an
// image, so patches are not copied out.
#include "cpu/convolution.h"
#include "cpu/halves.h"
#include "cpu/multiply.h"
#include "cpu/threads.h"

namespace firesteel::cpu {
namespace {

using simd::Product;

// The distance between the offsets, if that is always the same.
std::optional<int64_t> spacing_of(const Offsets& offsets) {
  const int64_t spacing = offsets.size() > 1 ? offsets[1] - offsets[0] : 0;
  const auto differs = [&](int64_t a, int64_t b) { return b - a != spacing; };
  return std::ranges::adjacent_find(offsets, differs) == offsets.end() ? std::optional(spacing)
                                                                       : std::nullopt;
}

// Gives the product strides where those will do, and else the lists.
void address_left(Product& product, const Offsets& rows, const Offsets& depths) {
  product.m = std::ssize(rows);
  product.k = std::ssize(depths);
  const std::optional<int64_t> down = spacing_of(rows), along = spacing_of(depths);
  if (down && along) {
    product.left += rows[0] + depths[0];
    product.left_m = *down;
    product.left_k = *along;
  } else {
    product.left_rows = rows.data();
    product.left_depths = depths.data();
  }
}

void for_each_group(int64_t groups, int64_t work_of_each,
                    c10::function_ref<void(int64_t)> compute) {
  const auto some = [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) compute(group);
  };
  if (groups <= threads_for(work_of_each)) return some(0, groups);
  share_out(groups, groups * work_of_each, some);
}

// So few patches are best copied out, so that the weights can be read as they lie.
void multiply_few_patches(Product product) {
  const Buffer patches = Buffer::of_floats(product.m * product.k);
  for (int64_t row = 0; row < product.m; ++row) {
    const float* from = product.left + product.left_rows[row];
    std::transform(product.left_depths, product.left_depths + product.k,
                   patches.floats() + row * product.k,
                   [&](int64_t offset) { return from[offset]; });
  }
  product.left = patches.floats();
  product.left_m = product.k;
  product.left_k = 1;
  product.left_rows = product.left_depths = nullptr;
  multiply(product);
}

}  // namespace

void convolve(const ConvolutionForm& form, const Result& result, const Workspace& workspace) {
  Image input(workspace, form.input);
  const Image output(workspace, form.output);
  const int64_t ins = input.channels / form.groups, outs = output.channels / form.groups;
  const Offsets taps = input.prepare_windows(form, output.sizes);
  const bool by_tap = !workspace.plan().graph.layout(form.weight).is_contiguous();
  const Offsets rows = input.pixels({}, form.stride, output.sizes),
                depths = input.patch(ins, taps, by_tap);
  Product first = {.left = input.data,
                   .right = workspace.read(form.weight),
                   .right_k = 1,
                   .right_n = std::ssize(depths),
                   .out_m = output.channels,
                   .n = outs,
                   .right_type = element_of(form.dtype).value()};
  address_left(first, rows, depths);
  for_each_group(form.groups, work_of(first.m, first.n, first.k), [&](int64_t group) {
    Product product = first;
    product.left += group * ins * input.channel_stride;
    product.right = first.right_at(group * outs * first.k);
    product.out = result.data + group * outs;
    product.epilogue = shifted(result.epilogue, 0, group * outs);
    if (product.left_rows != nullptr && product.m <= kMostRowsForDots)
      return multiply_few_patches(product);
    const at::Tensor packed = use_packed(product, form.weight, workspace);
    multiply(product);
  });
}

// The input's pixels at one remainder by the stride are reached by the same taps.
void input_gradient(const ConvolutionForm& form, const Result& result, const Workspace& workspace) {
  const Image input(workspace, form.input);
  Image output(workspace, form.output);
  Axes margin, extent;
  for (const int axis : {0, 1, 2}) {
    margin[axis] = (form.window[axis] - 1) * form.dilation[axis] / form.stride[axis];
    extent[axis] =
        margin[axis] + (input.sizes[axis] - 1 + form.padding[axis]) / form.stride[axis] + 1;
  }
  output.pad(margin, extent);
  const int64_t ins = input.channels / form.groups, outs = output.channels / form.groups,
                area = form.taps();
  for (int64_t phase = 0; phase < volume_of(form.stride); ++phase) {
    const Axes first = position_at(phase, form.stride);
    Axes count, source;
    for (const int axis : {0, 1, 2}) {
      count[axis] = divide_up(input.sizes[axis] - first[axis], form.stride[axis]);
      source[axis] = margin[axis] + (first[axis] + form.padding[axis]) / form.stride[axis];
    }
    Offsets taps, places(area, -1);
    for (int64_t tap = 0; tap < area; ++tap) {
      Axes back = position_at(tap, form.window);
      bool reaches = true;
      for (const int axis : {0, 1, 2}) {
        const int64_t distance = back[axis] * form.dilation[axis], stride = form.stride[axis];
        reaches &= distance % stride == (first[axis] + form.padding[axis]) % stride;
        back[axis] = distance / stride;
      }
      if (!reaches) continue;
      places[tap] = std::ssize(taps);
      taps.push_back(-dot(back, output.strides));
    }
    const Offsets targets = input.pixels(first, form.stride, count);
    if (taps.empty() || targets.empty()) {
      for (const int64_t target : targets) {
        if (result.epilogue.bias == nullptr) std::fill_n(result.data + target, input.channels, 0.F);
        if (result.epilogue.bias != nullptr)
          std::copy_n(result.epilogue.bias, input.channels, result.data + target);
      }
      continue;
    }
    const Offsets rows = output.pixels(source, {1, 1, 1}, count), depths = output.patch(outs, taps);
    Product all = {.left = output.data,
                   .right = workspace.read(form.weight),
                   .right_k = ins * area,
                   .right_n = area,
                   .n = ins,
                   .out_rows = targets.data(),
                   .taps = area > 1 ? places.data() : nullptr,
                   .used_taps = std::ssize(taps),
                   .right_type = element_of(form.dtype).value()};
    address_left(all, rows, depths);
    for_each_group(form.groups, work_of(all.m, all.n, all.k), [&](int64_t group) {
      Product product = all;
      product.left += group * outs * output.channel_stride;
      product.right = all.right_at(group * outs * ins * area);
      product.out = result.data + group * ins;
      product.epilogue = shifted(result.epilogue, 0, group * ins);
      multiply(product);
    });
  }
}

void store_turned(const float* turned, float* weights, int64_t rows, int64_t outs) {
  const auto scatter = simd::active().scatter(simd::Element::Float32);
  const int64_t across = divide_up(outs, kCacheLineFloats);
  share_out(across, 2 * rows * outs, [&](int64_t begin, int64_t end) {
    for (int64_t row = 0; row < rows; row += 4 * kCacheLineFloats) {
      const int64_t first = begin * kCacheLineFloats;
      scatter({weights + first * rows + row, 1, rows},
              {const_cast<float*>(turned) + row * outs + first, outs},
              std::min(4 * kCacheLineFloats, rows - row),
              std::min(outs, end * kCacheLineFloats) - first);
    }
  });
}

void weight_gradient(const ConvolutionForm& form, const Result& result,
                     const Workspace& workspace) {
  Image input(workspace, form.input), output(workspace, form.output);
  const Offsets taps = input.prepare_windows(form, output.sizes);
  const Offsets pixels = input.pixels({}, form.stride, output.sizes);
  const int64_t ins = input.channels / form.groups, outs = output.channels / form.groups,
                area = std::ssize(taps);
  const int64_t count = std::ssize(pixels), work = work_of(ins * area, outs, count);
  const std::optional<int64_t> pitch = area == 1 ? spacing_of(pixels) : std::nullopt;
  if (pitch && form.dtype == c10::kFloat) {
    return for_each_group(form.groups, work, [&](int64_t group) {
      multiply({reinterpret_cast<const float*>(output.source) + group * outs, 1, output.channels,
                input.data + group * ins * input.channel_stride, *pitch, input.channel_stride,
                result.data + group * outs * ins, ins, outs, ins, count});
    });
  }
  // A strip of rows has neighbours in memory, so with channels last those are one tap's.
  const bool by_tap = input.channel_stride == 1 && ins >= kFewestChannels;
  const Offsets rows = input.patch(ins, taps, by_tap);
  Offsets places(rows.size());
  for (int64_t row = 0; row < std::ssize(rows); ++row)
    places[row] = (by_tap ? row % ins * area + row / ins : row) * outs;
  for_each_group(form.groups, work, [&](int64_t group) {
    const Buffer turned = Buffer::of_floats(ins * area * outs);
    multiply({.left = input.data + group * ins * input.channel_stride,
              .right = output.source + group * outs * c10::elementSize(form.dtype),
              .right_k = output.channels,
              .right_n = 1,
              .out = turned.floats(),
              .m = ins * area,
              .n = outs,
              .k = count,
              .left_rows = rows.data(),
              .left_depths = pixels.data(),
              .out_rows = places.data(),
              .right_type = element_of(form.dtype).value(),
              .gathers_left = true});
    store_turned(turned.floats(), result.data + group * outs * ins * area, ins * area, outs);
  });
}

}  // namespace firesteel::cpu
