#include "cpu/image.h"

#include "cpu/halves.h"
#include "cpu/threads.h"

namespace firesteel::cpu {

Image::Image(const Workspace& workspace, ValueId value)
    : source(static_cast<const char*>(workspace.read(value))) {
  const Layout& layout = workspace.plan().graph.layout(value);
  dtype = layout.dtype;
  samples = layout.sizes[0];
  channels = layout.sizes[1];
  sample_stride = layout.strides[0];
  channel_stride = channels == 1 ? 1 : layout.strides[1];
  std::copy_backward(layout.sizes.begin() + 2, layout.sizes.end(), sizes.end());
  std::copy_backward(layout.strides.begin() + 2, layout.strides.end(), strides.end());
}

void Image::pad(Axes origin, Axes extent, bool needs_channels_last) {
  data = reinterpret_cast<const float*>(source);
  if (dtype == c10::kFloat && origin == Axes{} &&
      std::ranges::equal(extent, sizes, std::less_equal()) &&
      (channel_stride == 1 || !needs_channels_last))
    return;
  const int64_t pitch = channels + (channels % kCollidingPitch == 0 ? kCacheLineFloats : 0);
  const int64_t line = extent[2] * pitch, height = extent[0] * extent[1], lines = samples * height;
  float* to = canvas.emplace(lines * line * int64_t{sizeof(float)}).floats();
  const int64_t width = std::clamp<int64_t>(extent[2] - origin[2], 0, sizes[2]);
  const auto item_bytes = static_cast<int64_t>(c10::elementSize(dtype));
  share_out(lines, lines * line, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t slice = index % height / extent[1] - origin[0],
                    row = index % extent[1] - origin[1];
      float* own = to + index * line;
      const int64_t count =
          slice >= 0 && slice < sizes[0] && row >= 0 && row < sizes[1] ? width : 0;
      const int64_t start = count > 0 ? origin[2] * pitch : 0;
      std::fill_n(own, start, 0.F);
      std::fill(own + start + count * pitch, own + line, 0.F);
      if (count == 0) continue;
      const int64_t offset = index / height * sample_stride + dot({slice, row, 0}, strides);
      widen(dtype, source + offset * item_bytes, strides[2], channel_stride, {own + start, pitch},
            count, channels);
    }
  });
  data = to;
  sample_stride = height * line;
  channel_stride = 1;
  strides = {extent[1] * line, line, pitch};
}

Offsets Image::prepare_windows(const ConvolutionForm& form, Axes output) {
  Axes reach;
  for (const int axis : {0, 1, 2})
    reach[axis] =
        (output[axis] - 1) * form.stride[axis] + (form.window[axis] - 1) * form.dilation[axis] + 1;
  // Planes that lie far apart would each give a few bytes of every line that is read.
  pad(form.padding, reach, channels >= kCacheLineFloats);
  Offsets taps(form.taps());
  for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
    for (const int axis : {0, 1, 2})
      taps[tap] += position_at(tap, form.window)[axis] * form.dilation[axis] * strides[axis];
  }
  return taps;
}

Offsets Image::pixels(Axes first, Axes spacing, Axes count) const {
  Offsets offsets(samples * volume_of(count));
  int64_t* next = offsets.data();
  for (int64_t sample = 0; sample < samples; ++sample) {
    for (int64_t line = 0; line < count[0] * count[1]; ++line) {
      const int64_t start =
          sample * sample_stride + dot(first, strides) +
          dot({line / count[1] * spacing[0], line % count[1] * spacing[1], 0}, strides);
      for (int64_t x = 0; x < count[2]; ++x) *next++ = start + x * spacing[2] * strides[2];
    }
  }
  return offsets;
}

Offsets Image::patch(int64_t count, const Offsets& taps, bool by_tap) const {
  const int64_t area = std::ssize(taps);
  Offsets offsets(count * area);
  for (int64_t channel = 0; channel < count; ++channel) {
    for (int64_t tap = 0; tap < area; ++tap)
      offsets[by_tap ? tap * count + channel : channel * area + tap] =
          channel * channel_stride + taps[tap];
  }
  return offsets;
}

Result::Result(const ConvolutionForm& form, const Epilogue& whole, Workspace& workspace)
    : layout_(workspace.plan().graph.layout(form.written())),
      memory_(static_cast<char*>(workspace.write(form.written()))),
      activation_(whole.activation),
      sums_(is_half(form.dtype) ? (layout_.numel() + layout_.sizes[1]) * int64_t{sizeof(float)}
                                : 0) {
  if (!is_half(form.dtype)) {
    data = reinterpret_cast<float*>(memory_);
    epilogue = whole.bound_to(workspace);
    return;
  }
  data = sums_.floats();
  if (whole.bias == kNoValue) return;
  float* bias = data + layout_.numel();
  widen(form.dtype, workspace.read(whole.bias), 0, 1, {bias, 0}, 1, layout_.sizes[1]);
  epilogue.bias = bias;
}

void Result::finish() const {
  if (!is_half(layout_.dtype)) return;
  const Narrower narrower(layout_.dtype, activation_);
  const int64_t count = layout_.numel();
  share_out(divide_up(count, kTileFloats), count, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kTileFloats; first < std::min(count, end * kTileFloats);
         first += kTileFloats)
      narrower.store({data + first, 0}, memory_ + first * kHalfBytes, 0, 1,
                     std::min(kTileFloats, count - first));
  });
}

}  // namespace firesteel::cpu
