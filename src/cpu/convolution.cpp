// A convolution and its two gradients are products whose left operand is a list of offsets into an
// image, so no patches are ever copied out.
#include "cpu/buffer.h"
#include "cpu/halves.h"
#include "cpu/kernels.h"
#include "cpu/matrix_units.h"
#include "cpu/multiply.h"
#include "cpu/threads.h"

namespace firesteel::cpu {
namespace {

using simd::Product;
using Pair = std::array<int64_t, 2>;
using Offsets = std::vector<int64_t>;

// The dimensions of an image, and of a weight.
enum : uint8_t { kBatch, kChannel, kRow, kColumn };

struct Image {
  Image(const Workspace& workspace, ValueId value)
      : source(static_cast<const char*>(workspace.read(value))),
        dtype(workspace.plan().graph.layout(value).dtype),
        sizes(workspace.plan().graph.layout(value).sizes),
        strides(workspace.plan().graph.layout(value).strides) {}

  // Puts the image at `origin` on a canvas of zeros, unless it covers that in float32.
  void pad(Pair origin, Pair extent) {
    data = reinterpret_cast<const float*>(source);
    if (dtype == c10::kFloat && origin == Pair{} && extent[0] <= sizes[kRow] &&
        extent[1] <= sizes[kColumn])
      return;
    const int64_t channels = sizes[kChannel],
                  pitch = channels + (channels % kCollidingPitch == 0 ? kCacheLineFloats : 0);
    const int64_t line = extent[1] * pitch, lines = sizes[kBatch] * extent[0];
    float* to = canvas.emplace(lines * line * int64_t{sizeof(float)}).floats();
    const int64_t width = std::clamp<int64_t>(extent[1] - origin[1], 0, sizes[kColumn]);
    const auto item_bytes = static_cast<int64_t>(c10::elementSize(dtype));
    share_out(lines, lines * line, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t row = index % extent[0] - origin[0];
        float* own = to + index * line;
        const int64_t count = row >= 0 && row < sizes[kRow] ? width : 0;
        const int64_t start = count > 0 ? origin[1] * pitch : 0;
        std::fill_n(own, start, 0.F);
        std::fill(own + start + count * pitch, own + line, 0.F);
        if (count == 0) continue;
        const int64_t offset = index / extent[0] * strides[kBatch] + row * strides[kRow];
        widen(dtype, source + offset * item_bytes, strides[kColumn], strides[kChannel],
              {own + start, pitch}, count, channels);
      }
    });
    data = to;
    strides = {extent[0] * line, 1, line, pitch};
  }

  // The offsets of a grid of pixels in each sample.
  [[nodiscard]] Offsets pixels(Pair first, Pair spacing, Pair count) const {
    Offsets offsets;
    offsets.reserve(sizes[kBatch] * count[0] * count[1]);
    for (int64_t sample = 0; sample < sizes[kBatch]; ++sample) {
      for (int64_t y = 0; y < count[0]; ++y) {
        const int64_t row = sample * strides[kBatch] + (first[0] + y * spacing[0]) * strides[kRow];
        for (int64_t x = 0; x < count[1]; ++x)
          offsets.push_back(row + (first[1] + x * spacing[1]) * strides[kColumn]);
      }
    }
    return offsets;
  }

  [[nodiscard]] Offsets patch(int64_t channels, const Offsets& taps) const {
    Offsets offsets;
    offsets.reserve(channels * taps.size());
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (const int64_t tap : taps) offsets.push_back(channel * strides[kChannel] + tap);
    }
    return offsets;
  }

  [[nodiscard]] Pair plane() const { return {sizes[kRow], sizes[kColumn]}; }

  const char* source;
  c10::ScalarType dtype;
  c10::DimVector sizes, strides;
  const float* data = nullptr;  // Once it is padded.
  std::optional<Buffer> canvas;
};

// The dense result in float32, with its epilogue. In half precision it is rounded at the end.
class Result {
 public:
  Result(const ConvolutionForm& form, const Epilogue& whole, Workspace& workspace)
      : layout_(workspace.plan().graph.layout(form.written())),
        memory_(static_cast<char*>(workspace.write(form.written()))),
        activation_(whole.activation),
        sums_(is_half(form.dtype)
                  ? (layout_.numel() + layout_.sizes[kChannel]) * int64_t{sizeof(float)}
                  : 0) {
    if (!is_half(form.dtype)) {
      data = reinterpret_cast<float*>(memory_);
      epilogue = whole.bound_to(workspace);
      return;
    }
    data = sums_.floats();
    if (whole.bias == kNoValue) return;
    float* bias = data + layout_.numel();
    widen(form.dtype, workspace.read(whole.bias), 0, 1, {bias, 0}, 1, layout_.sizes[kChannel]);
    epilogue.bias = bias;
  }

  void finish() const {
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

  float* data;
  simd::Epilogue epilogue;

 private:
  const Layout& layout_;
  char* memory_;
  std::optional<simd::Routine> activation_;
  Buffer sums_;
};

// Pads the input for all of the output's windows, and gives the offsets within a window.
Offsets prepare_windows(const ConvolutionForm& form, Image& input, Pair output) {
  const auto reach = [&](int axis) {
    return (output[axis] - 1) * form.stride[axis] + (form.window[axis] - 1) * form.dilation[axis] +
           1;
  };
  input.pad(form.padding, {reach(0), reach(1)});
  Offsets taps;
  for (int64_t y = 0; y < form.window[0]; ++y) {
    for (int64_t x = 0; x < form.window[1]; ++x)
      taps.push_back(y * form.dilation[0] * input.strides[kRow] +
                     x * form.dilation[1] * input.strides[kColumn]);
  }
  return taps;
}

// Whether the offsets are `spacing` apart.
bool is_regular(const Offsets& offsets, int64_t spacing) {
  return std::ranges::adjacent_find(
             offsets, [&](int64_t a, int64_t b) { return b - a != spacing; }) == offsets.end();
}

void convolve(const ConvolutionForm& form, const Result& result, const Workspace& workspace) {
  float* out = result.data;
  Image input(workspace, form.input);
  const Image output(workspace, form.output);
  const int64_t ins = input.sizes[kChannel] / form.groups,
                outs = output.sizes[kChannel] / form.groups;
  const Offsets taps = prepare_windows(form, input, output.plane());
  const Offsets rows = input.pixels({}, form.stride, output.plane()),
                depths = input.patch(ins, taps);
  const int64_t pitch = rows.size() > 1 ? rows[1] : 0, depth = std::ssize(depths);
  const bool is_matrix =
      taps.size() == 1 && input.strides[kChannel] == 1 && is_regular(rows, pitch);
  for (int64_t group = 0; group < form.groups; ++group) {
    Product product = {input.data + group * ins * input.strides[kChannel],
                       pitch,
                       1,
                       workspace.read(form.weight),
                       1,
                       depth,
                       out + group * outs,
                       output.sizes[kChannel],
                       std::ssize(rows),
                       outs,
                       depth,
                       shifted(result.epilogue, 0, group * outs)};
    product.right_type = element_of(form.dtype).value();
    product.right = product.right_at(group * outs * depth);
    if (!is_matrix) {
      product.left_rows = rows.data();
      product.left_depths = depths.data();
    }
    const at::Tensor packed = use_packed(product, form.weight, workspace);
    multiply(product);
  }
}

// The input's pixels at one remainder by the stride are reached by the same taps.
void input_gradient(const ConvolutionForm& form, const Result& result, const Workspace& workspace) {
  float* out = result.data;
  const Image input(workspace, form.input);
  Image output(workspace, form.output);
  Pair margin, extent;
  for (const int axis : {0, 1}) {
    margin[axis] = (form.window[axis] - 1) * form.dilation[axis] / form.stride[axis];
    extent[axis] =
        margin[axis] + (input.plane()[axis] - 1 + form.padding[axis]) / form.stride[axis] + 1;
  }
  output.pad(margin, extent);
  const int64_t channels = input.sizes[kChannel], area = form.window[0] * form.window[1];
  for (int64_t phase = 0; phase < form.stride[0] * form.stride[1]; ++phase) {
    const Pair first = {phase / form.stride[1], phase % form.stride[1]};
    Pair count, source, remainder;
    for (const int axis : {0, 1}) {
      count[axis] = divide_up(input.plane()[axis] - first[axis], form.stride[axis]);
      source[axis] = margin[axis] + (first[axis] + form.padding[axis]) / form.stride[axis];
      remainder[axis] = (first[axis] + form.padding[axis]) % form.stride[axis];
    }
    Offsets taps, places(area, -1);
    for (int64_t tap = 0; tap < area; ++tap) {
      const int64_t y = tap / form.window[1] * form.dilation[0],
                    x = tap % form.window[1] * form.dilation[1];
      if (Pair{y % form.stride[0], x % form.stride[1]} != remainder) continue;
      places[tap] = std::ssize(taps);
      taps.push_back(-(y / form.stride[0]) * output.strides[kRow] -
                     x / form.stride[1] * output.strides[kColumn]);
    }
    const Offsets targets = input.pixels(first, form.stride, count);
    if (taps.empty() || targets.empty()) {
      for (const int64_t target : targets) std::fill_n(out + target, channels, 0.F);
      continue;
    }
    const Offsets rows = output.pixels(source, {1, 1}, count),
                  depths = output.patch(output.sizes[kChannel], taps);
    multiply({.left = output.data,
              .right = workspace.read(form.weight),
              .right_k = channels * area,
              .right_n = area,
              .out = out,
              .m = std::ssize(rows),
              .n = channels,
              .k = std::ssize(depths),
              .left_rows = rows.data(),
              .left_depths = depths.data(),
              .out_rows = targets.data(),
              .taps = area > 1 ? places.data() : nullptr,
              .used_taps = std::ssize(taps),
              .right_type = element_of(form.dtype).value()});
  }
}

// Computes the transposed gradient for a few input channels at a time, and turns it as it stores.
void weight_gradient(const ConvolutionForm& form, const Result& result,
                     const Workspace& workspace) {
  float* out = result.data;
  Image input(workspace, form.input);
  const Image output(workspace, form.output);
  const Offsets taps = prepare_windows(form, input, output.plane());
  const Offsets pixels = input.pixels({}, form.stride, output.plane());
  const int64_t ins = input.sizes[kChannel], outs = output.sizes[kChannel], area = std::ssize(taps);
  constexpr int64_t kPanel = simd::kProductPanel;
  const int64_t panels = divide_up(outs, kPanel);
  const int64_t each = std::min(std::max<int64_t>(1, kMostGradientRows / area),
                                divide_up(ins, divide_up(at::get_num_threads(), panels)));
  const int64_t blocks = divide_up(ins, each);
  const auto scatter = simd::active().scatter(simd::Element::Float32);
  share_out(panels * blocks, std::ssize(pixels) * ins * area * outs / 4,
            [&](int64_t begin, int64_t end) {
              const Buffer block(each * area * kPanel * int64_t{sizeof(float)});
              Offsets rows, places;
              for (int64_t task = begin; task < end; ++task) {
                const int64_t column = task / blocks * kPanel, first = task % blocks * each;
                const int64_t width = std::min(kPanel, outs - column),
                              count = std::min(each, ins - first);
                rows.clear();
                places.clear();
                // Adjacent channels share a line of the cache, so they share a strip.
                for (int64_t tap = 0; tap < area; ++tap) {
                  for (int64_t channel = 0; channel < count; ++channel) {
                    rows.push_back((first + channel) * input.strides[kChannel] + taps[tap]);
                    places.push_back((channel * area + tap) * kPanel);
                  }
                }
                multiply_here({.left = input.data,
                               .right = output.source + column * c10::elementSize(form.dtype),
                               .right_k = outs,
                               .right_n = 1,
                               .out = block.floats(),
                               .m = count * area,
                               .n = width,
                               .k = std::ssize(pixels),
                               .left_rows = rows.data(),
                               .left_depths = pixels.data(),
                               .out_rows = places.data(),
                               .right_type = element_of(form.dtype).value()});
                scatter({out + (column * ins + first) * area, 1, ins * area},
                        {block.floats(), kPanel}, count * area, width);
              }
            });
}

void slide_windows(const ConvolutionForm& form, const Result& result, const Workspace& workspace) {
  float* out = result.data;
  Image input(workspace, form.input);
  input.pad({}, input.plane());
  const Image output(workspace, form.output);
  const int64_t channels = input.sizes[kChannel], area = form.window[0] * form.window[1];
  const bool has_weights = form.weight != kNoValue;
  const Buffer weights(has_weights ? area * channels * int64_t{sizeof(float)} : 0);
  if (has_weights) {
    widen(form.dtype, workspace.read(form.weight), 1, area, {weights.floats(), channels}, area,
          channels);
  }

  const int64_t height = output.sizes[kRow], width = output.sizes[kColumn],
                lines = output.sizes[kBatch] * height;
  share_out(lines, lines * width * channels * area, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t top = line % height * form.stride[0] - form.padding[0];
      int64_t first = 0, last = form.window[0];
      while (first < last && top + first * form.dilation[0] < 0) ++first;
      while (first < last && top + (last - 1) * form.dilation[0] >= input.sizes[kRow]) --last;
      simd::active().slide(
          {input.data + line / height * input.strides[kBatch] +
               (top + first * form.dilation[0]) * input.strides[kRow],
           has_weights ? weights.floats() + first * form.window[1] * channels : nullptr,
           out + line * width * channels, channels, width, input.sizes[kColumn], last - first,
           form.window[1], form.dilation[0] * input.strides[kRow], input.strides[kColumn], channels,
           form.stride[1], form.dilation[1], form.padding[1],
           shifted(result.epilogue, line * width * channels, 0)});
    }
  });
}

using Kind = ConvolutionForm::Kind;

struct ConvolutionKernel final : Kernel {
  ConvolutionKernel(const Graph& graph, ConvolutionForm given)
      : form(std::move(given)),
        epilogue(Epilogue::of(graph, form).value()),
        by_channel(is_by_channel(graph, form)) {
    form.epilogue = {};
  }

  void run(Workspace& workspace) const override {
    const auto compute = by_channel                          ? slide_windows
                         : form.kind == Kind::InputGradient  ? input_gradient
                         : form.kind == Kind::WeightGradient ? weight_gradient
                                                             : convolve;
    const Result result(form, epilogue, workspace);
    compute(form, result, workspace);
    result.finish();
  }

  [[nodiscard]] std::string describe() const override {
    const char* what = by_channel                          ? "by channel"
                       : form.kind == Kind::InputGradient  ? "input gradient"
                       : form.kind == Kind::WeightGradient ? "weight gradient"
                                                           : "forward";
    return c10::str(what, " -> %", form.written(), epilogue.describe());
  }

  ConvolutionForm form;
  Epilogue epilogue;
  bool by_channel;
};

}  // namespace

bool is_by_channel(const Graph& graph, const ConvolutionForm& form) {
  return form.kind == Kind::MaxPool || (form.groups == graph.layout(form.input).sizes[kChannel] &&
                                        form.groups == graph.layout(form.output).sizes[kChannel]);
}

bool has_kernel_once_reordered(const Graph& graph, const ConvolutionForm& form) {
  const int64_t outs = graph.layout(form.output).sizes[kChannel];
  const int64_t lanes = is_by_channel(graph, form) ? outs : outs / form.groups;
  if (!computes_in_float32(form.dtype) || lanes < kFewestChannels) return false;
  const int64_t pixels = graph.layout(form.output).numel() / outs;
  if (!is_by_channel(graph, form) &&
      is_for_matrix_units(form.dtype, pixels, pixels * graph.layout(form.weight).numel()))
    return false;
  return form.kind == Kind::MaxPool ||
         (form.window[0] * form.window[1] <= kMostTaps &&
          graph.layout(form.weight).is_contiguous() &&
          (form.bias == kNoValue || graph.layout(form.bias).is_contiguous()));
}

bool has_kernel(const Graph& graph, const ConvolutionForm& form) {
  if (!has_kernel_once_reordered(graph, form) || !graph.layout(form.output).is_channels_last() ||
      !Epilogue::of(graph, form))
    return false;
  const Layout& input = graph.layout(form.input);
  const bool by_channel = is_by_channel(graph, form);
  if (form.written() == form.output) return !by_channel || input.strides[kChannel] == 1;
  return !by_channel && form.groups == 1 &&
         (form.kind == Kind::WeightGradient || input.is_channels_last());
}

std::unique_ptr<const Kernel> kernel_for(const Graph& graph, ConvolutionForm form) {
  return std::make_unique<ConvolutionKernel>(graph, std::move(form));
}

}  // namespace firesteel::cpu
