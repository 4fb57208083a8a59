// Which convolutions have a kernel, and which of the ways it takes.
#include "cpu/convolution.h"

#include "cpu/halves.h"
#include "cpu/kernels.h"
#include "cpu/matrix_units.h"

namespace firesteel::cpu {
namespace {

using Kind = ConvolutionForm::Kind;

struct ConvolutionKernel final : Kernel {
  ConvolutionKernel(const Graph& graph, ConvolutionForm given)
      : form(std::move(given)),
        epilogue(Epilogue::of(graph, form).value()),
        by_channel(is_by_channel(graph, form)),
        tries_winograd(!by_channel && winograd_pays(graph, form)) {
    form.epilogue = {};
  }

  void run(Workspace& workspace) const override {
    const auto compute =
        form.kind == Kind::InputGradient    ? (by_channel ? slide_backwards : input_gradient)
        : form.kind == Kind::WeightGradient ? (by_channel ? correlate_windows : weight_gradient)
                                            : (by_channel ? slide_windows : convolve);
    const Result result(form, epilogue, workspace);
    if (!tries_winograd || !by_winograd(form, result, workspace)) compute(form, result, workspace);
    result.finish();
  }

  [[nodiscard]] std::string describe() const override {
    const char* what = form.kind == Kind::InputGradient    ? "input gradient"
                       : form.kind == Kind::WeightGradient ? "weight gradient"
                                                           : "forward";
    return c10::str(what, by_channel ? " by channel" : "", tries_winograd ? " by Winograd" : "",
                    " -> %", form.written(), epilogue.describe());
  }

  ConvolutionForm form;
  Epilogue epilogue;
  bool by_channel, tries_winograd;
};

}  // namespace

bool is_by_channel(const Graph& graph, const ConvolutionForm& form) {
  return form.kind == Kind::MaxPool || (form.groups == graph.layout(form.input).sizes[1] &&
                                        form.groups == graph.layout(form.output).sizes[1]);
}

bool has_kernel_once_reordered(const Graph& graph, const ConvolutionForm& form) {
  const bool by_channel = is_by_channel(graph, form);
  const int64_t outs = graph.layout(form.output).sizes[1];
  if (!computes_in_float32(form.dtype) ||
      (by_channel ? outs : outs / form.groups) < kFewestChannels)
    return false;
  if (form.kind == Kind::MaxPool) return true;
  const Layout& weight = graph.layout(form.weight);
  const int64_t pixels = graph.layout(form.output).numel() / outs;
  // Backwards, a stride and a dilation together would leave uneven gaps in a window.
  const bool has_even_gaps = form.stride == Axes{1, 1, 1} || form.dilation == Axes{1, 1, 1};
  if (by_channel ? weight.rank() > 4 || !has_even_gaps
                 : is_for_matrix_units(form.dtype, pixels, pixels * weight.numel()))
    return false;
  // Nearly all of such a window would lie in the padding.
  const Layout& input = graph.layout(form.input);
  if (!by_channel &&
      form.taps() > kMostTapsPerPixel * (input.numel() / input.sizes[0] / input.sizes[1]))
    return false;
  return form.taps() <= kMostTaps && (weight.is_contiguous() || weight.is_channels_last()) &&
         (form.bias == kNoValue || graph.layout(form.bias).is_contiguous());
}

bool has_kernel(const Graph& graph, const ConvolutionForm& form) {
  if (!has_kernel_once_reordered(graph, form) || !graph.layout(form.output).is_channels_last() ||
      !Epilogue::of(graph, form))
    return false;
  const Layout& input = graph.layout(form.input);
  if (form.written() != form.output && !graph.layout(form.weight).is_contiguous()) return false;
  if (form.kind == Kind::InputGradient) return input.is_channels_last();
  return !is_by_channel(graph, form) || input.strides[1] == 1;
}

std::unique_ptr<const Kernel> kernel_for(const Graph& graph, ConvolutionForm form) {
  return std::make_unique<ConvolutionKernel>(graph, std::move(form));
}

}  // namespace firesteel::cpu
