// Convolution and pooling in which each channel looks only at its own windows, a row at a time.
#include "cpu/convolution.h"
#include "cpu/halves.h"
#include "cpu/threads.h"

namespace firesteel::cpu {
namespace {

// The windows of one of the output's rows, without those of their own rows that lie outside.
struct WindowsInRow {
  WindowsInRow(const ConvolutionForm& form, const Image& input, Axes output, int64_t line) {
    const int64_t top = line % output[1] * form.stride[1] - form.padding[1], gap = form.dilation[1];
    int64_t end = form.window[1];
    while (first < end && top + first * gap < 0) ++first;
    while (first < end && top + (end - 1) * gap >= input.sizes[1]) --end;
    row = {.input = input.data + line / output[1] * input.sample_stride +
                    (top + first * gap) * input.strides[1],
           .channels = input.channels,
           .width = output[2],
           .input_width = input.sizes[2],
           .rows = end - first,
           .columns = form.window[2],
           .row_stride = gap * input.strides[1],
           .pixel_stride = input.strides[2],
           .out_stride = input.channels,
           .stride = form.stride[2],
           .dilation = form.dilation[2],
           .padding = form.padding[2]};
    first *= form.window[2] * input.channels;
  }
  simd::WindowRow row;
  int64_t first = 0;  // Of the weights that it uses.
};

// As [taps][channels].
Buffer weights_by_tap(const ConvolutionForm& form, const Workspace& workspace, int64_t channels) {
  Buffer weights = Buffer::of_floats(form.weight == kNoValue ? 0 : form.taps() * channels);
  if (form.weight != kNoValue)
    widen(form.dtype, workspace.read(form.weight), 1, form.taps(), {weights.floats(), channels},
          form.taps(), channels);
  return weights;
}

}  // namespace

void slide_windows(const ConvolutionForm& form, const Result& result, const Workspace& workspace) {
  Image input(workspace, form.input);
  input.pad({}, input.sizes);
  const Axes output = Image(workspace, form.output).sizes;
  const Buffer weights = weights_by_tap(form, workspace, input.channels);
  const int64_t lines = input.samples * output[1], length = output[2] * input.channels;
  share_out(lines, lines * length * form.taps(), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      auto [row, first] = WindowsInRow(form, input, output, line);
      row.weights = form.weight == kNoValue ? nullptr : weights.floats() + first;
      row.out = result.data + line * length;
      row.epilogue = shifted(result.epilogue, line * length, 0);
      simd::active().slide(row);
    }
  });
}

// The input's pixels at one remainder by the stride see a smaller window, in reverse.
void slide_backwards(const ConvolutionForm& form, const Result& result,
                     const Workspace& workspace) {
  const Image input(workspace, form.input);
  Image output(workspace, form.output);
  output.pad({}, output.sizes);
  const int64_t channels = input.channels;
  const Buffer weights = weights_by_tap(form, workspace, channels),
               own = Buffer::of_floats(form.taps() * channels);
  for (int64_t phase = 0; phase < volume_of(form.stride); ++phase) {
    const Axes start = position_at(phase, form.stride);
    ConvolutionForm part = {.stride = {1, 1, 1}, .dilation = form.dilation};
    Axes count = {}, last_tap = {};
    for (const int axis : {1, 2}) {
      const int64_t stride = form.stride[axis], shifted = start[axis] + form.padding[axis];
      count[axis] = divide_up(input.sizes[axis] - start[axis], stride);
      part.window[axis] = divide_up(form.window[axis] - shifted % stride, stride);
      part.padding[axis] = (part.window[axis] - 1) * form.dilation[axis] - shifted / stride;
      last_tap[axis] = shifted % stride + (part.window[axis] - 1) * stride;
    }
    for (int64_t tap = 0; tap < part.window[1] * part.window[2]; ++tap) {
      const int64_t y = last_tap[1] - tap / part.window[2] * form.stride[1],
                    x = last_tap[2] - tap % part.window[2] * form.stride[2];
      std::copy_n(weights.floats() + (y * form.window[2] + x) * channels, channels,
                  own.floats() + tap * channels);
    }
    const int64_t lines = input.samples * count[1];
    if (lines * count[2] == 0) continue;
    share_out(lines, lines * count[2] * channels * (part.window[1] * part.window[2] + 1),
              [&](int64_t begin, int64_t end) {
                for (int64_t line = begin; line < end; ++line) {
                  auto [row, first] = WindowsInRow(part, output, count, line);
                  const int64_t y = start[1] + line % count[1] * form.stride[1];
                  row.weights = own.floats() + first;
                  row.out = result.data +
                            ((line / count[1] * input.sizes[1] + y) * input.sizes[2] + start[2]) *
                                channels;
                  row.out_stride = form.stride[2] * channels;
                  row.epilogue = result.epilogue;
                  simd::active().slide(row);
                }
              });
  }
}

void correlate_windows(const ConvolutionForm& form, const Result& result,
                       const Workspace& workspace) {
  Image input(workspace, form.input), output(workspace, form.output);
  input.pad({}, input.sizes);
  output.pad({}, output.sizes);
  const int64_t size = form.taps() * input.channels, lines = input.samples * output.sizes[1];
  const int64_t work = lines * output.sizes[2] * size, parts = std::min(lines, threads_for(work));
  const Buffer totals = Buffer::of_floats(parts * size);
  share_out(parts, work, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      float* own = totals.floats() + part * size;
      std::fill_n(own, size, 0.F);
      for (int64_t line = lines * part / parts; line < lines * (part + 1) / parts; ++line) {
        auto [row, first] = WindowsInRow(form, input, output.sizes, line);
        row.out = const_cast<float*>(output.data) + line / output.sizes[1] * output.sample_stride +
                  line % output.sizes[1] * output.strides[1];
        row.out_stride = output.strides[2];
        simd::active().correlate(row, own + first);
      }
    }
  });
  for (int64_t part = 1; part < parts; ++part)
    std::transform(totals.floats(), totals.floats() + size, totals.floats() + part * size,
                   totals.floats(), std::plus());
  store_turned(totals.floats(), result.data, form.taps(), input.channels);
}

}  // namespace firesteel::cpu
