// The tensors of a convolution, each with three axes whatever its rank.
#pragma once

#include "cpu/buffer.h"
#include "cpu/epilogue.h"

namespace firesteel::cpu {

using Axes = ConvolutionForm::Axes;
using Offsets = std::vector<int64_t>;

inline int64_t volume_of(const Axes& axes) { return axes[0] * axes[1] * axes[2]; }
inline int64_t dot(const Axes& a, const Axes& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }
inline Axes position_at(int64_t index, const Axes& sizes) {
  return {index / (sizes[1] * sizes[2]), index / sizes[2] % sizes[1], index % sizes[2]};
}

// Also a weight, whose samples are the output's channels.
struct Image {
  Image(const Workspace& workspace, ValueId value);

  // Puts the image at `origin` on a canvas of zeros, unless it covers that in float32.
  void pad(Axes origin, Axes extent, bool needs_channels_last = false);
  // Pads it for all of the output's windows, and gives the offsets within a window.
  Offsets prepare_windows(const ConvolutionForm& form, Axes output);

  // The offsets of a grid of pixels in each sample.
  [[nodiscard]] Offsets pixels(Axes first, Axes spacing, Axes count) const;
  // Those of a window's elements, channel by channel or tap by tap.
  [[nodiscard]] Offsets patch(int64_t count, const Offsets& taps, bool by_tap = false) const;

  const char* source;
  c10::ScalarType dtype;
  int64_t samples, channels, sample_stride, channel_stride;
  Axes sizes = {1, 1, 1}, strides = {};
  const float* data = nullptr;  // Once it is padded.
  std::optional<Buffer> canvas;
};

// The dense result in float32, with its epilogue. In half precision it is rounded at the end.
class Result {
 public:
  Result(const ConvolutionForm& form, const Epilogue& whole, Workspace& workspace);
  void finish() const;

  float* data;
  simd::Epilogue epilogue;

 private:
  const Layout& layout_;
  char* memory_;
  std::optional<simd::Routine> activation_;
  Buffer sums_;
};

}  // namespace firesteel::cpu
