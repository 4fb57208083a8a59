#include "ops/images.h"

#include <ATen/OpMathType.h>

#include "ops/layout_rules.h"
#include "ops/op_info.h"

namespace firesteel {
namespace {

using Axes = ConvolutionForm::Axes;

Axes as_axes(c10::IntArrayRef values, int64_t absent) {
  Axes axes = {absent, absent, absent};
  std::ranges::copy(values, axes.end() - values.size());
  return axes;
}

// False where an argument does not say.
bool set_windows(const Graph& graph, const Node& node, int64_t axes, ConvolutionForm& form) {
  const Argument* weight = find_argument(node, "weight");
  const auto given = [&](const char* name) { return per_axis(graph, node, name, axes); };
  const c10::DimVector window =
      weight == nullptr ? given("kernel_size")
                        : c10::DimVector(c10::IntArrayRef(graph.layout(*weight)->sizes).slice(2));
  const c10::DimVector stride = given("stride"), dilation = given("dilation"),
                       padding = given("padding");
  if (std::ssize(window) != axes || dilation.empty() || padding.empty()) return false;
  form.window = as_axes(window, 1);
  form.stride = as_axes(stride.empty() ? window : stride, 1);
  form.dilation = as_axes(dilation, 1);
  form.padding = as_axes(padding, 0);
  if (weight != nullptr) form.groups = constant_of(node, "groups").toInt();
  return true;
}

}  // namespace

bool is_transposed_convolution(const Node& node) {
  const c10::IValue transposed = constant_of(node, "transposed");
  return name_of(node).starts_with("conv_transpose") ||
         (transposed.isBool() && transposed.toBool());
}

c10::DimVector per_axis(const Graph& graph, const Node& node, std::string_view name, int64_t axes) {
  const c10::IValue given = constant_of(node, name);
  if (given.isString()) {
    c10::DimVector padding = per_axis(graph, node, "dilation", axes);
    for (int64_t axis = 0; axis < std::ssize(padding); ++axis) {
      const int64_t both = padding[axis] * (graph.layout(node.arguments[1])->sizes[axis + 2] - 1);
      padding[axis] = given.toStringView() == "same" ? both / 2 : 0;
      if (given.toStringView() == "same" && both % 2 != 0) return {};
    }
    return padding;
  }
  const c10::DimVector values = given.isNone() ? c10::DimVector{0} : given.toDimVector();
  return values.size() == 1           ? c10::DimVector(axes, values[0])
         : std::ssize(values) == axes ? values
                                      : c10::DimVector();
}

std::optional<ConvolutionForm> window_geometry(const Graph& graph, const Node& node) {
  const bool is_backward = find_argument(node, "grad_output") != nullptr;
  const ValueId input = node.arguments[is_backward ? 1 : 0].value();
  const ValueId output = is_backward ? node.arguments[0].value() : node.results[0];
  const Layout& like = graph.layout(output);
  const auto suits = [&](ValueId value, int64_t rank) {
    return suits_form(graph, value, like.device) && graph.layout(value).dtype == like.dtype &&
           graph.layout(value).rank() == rank;
  };
  ConvolutionForm form = {.kind = ConvolutionForm::Kind::MaxPool,
                          .dtype = like.dtype,
                          .input = input,
                          .output = output};
  const int64_t rank = like.rank();
  if (const Argument* weight = find_argument(node, "weight")) {
    form.kind = ConvolutionForm::Kind::Forward;
    form.weight = weight->value();
    if (const Argument* bias = find_argument(node, "bias")) form.bias = bias->value();
    if (rank < 3 || rank > 5 || !suits(form.weight, rank) ||
        (form.bias != kNoValue && !suits(form.bias, 1)))
      return std::nullopt;
  } else if (rank != 4) {
    return std::nullopt;
  }
  if (!suits(input, rank) || !suits(output, rank) || !set_windows(graph, node, rank - 2, form))
    return std::nullopt;
  form.epilogue.cast(form.epilogue.result(at::toOpMathType(like.dtype)), like.dtype);
  if (is_transposed_convolution(node)) {
    form.kind = ConvolutionForm::Kind::InputGradient;
    std::swap(form.input, form.output);
  }
  return form;
}

bool has_channels_first(const Layout& layout) {
  return layout.device.is_cpu() && layout.rank() == 4 && layout.is_contiguous() &&
         !c10::is_channels_last_strides_2d<int64_t>(layout.sizes, layout.strides);
}

bool one_result_for_each_window(const Graph& graph, const Node& node, Layout& result) {
  const Layout& input = *graph.layout(node.arguments[0]);
  const Argument* argument = find_argument(node, "weight");
  const Layout* weight = argument == nullptr ? nullptr : graph.layout(*argument);
  const c10::IValue rounds_up = constant_of(node, "ceil_mode");
  ConvolutionForm form = {};
  if (!has_channels_first(input) || (weight != nullptr && !has_channels_first(*weight)) ||
      (rounds_up.isBool() && rounds_up.toBool()) || !set_windows(graph, node, 2, form))
    return false;
  c10::DimVector sizes = input.sizes;
  if (weight != nullptr) {
    const Layout* bias = graph.layout(*find_argument(node, "bias"));
    sizes[1] = weight->sizes[0];
    if (form.groups < 1 || weight->sizes[1] * form.groups != input.sizes[1] ||
        sizes[1] % form.groups != 0 || (bias != nullptr && bias->sizes != c10::DimVector{sizes[1]}))
      return false;
  }
  for (const int axis : {1, 2}) {
    const int64_t room = sizes[axis + 1] + 2 * form.padding[axis] -
                         (form.window[axis] - 1) * form.dilation[axis] - 1;
    if (room < 0 || std::min({form.stride[axis], form.dilation[axis], form.window[axis]}) < 1 ||
        form.padding[axis] < 0 || (weight == nullptr && 2 * form.padding[axis] > form.window[axis]))
      return false;
    sizes[axis + 1] = room / form.stride[axis] + 1;
  }
  return contiguous(std::move(sizes), result);
}

Layout image_gradient_layout(const Graph& graph, const Node& node, size_t position) {
  const GraphValue& operand = graph.values[node.arguments[position].value()];
  const GraphValue& result = graph.values[node.results[0]];
  if (operand.reordered) return operand.layout;
  Layout layout = operand.layout.contiguous();
  if (result.reordered || layout.rank() < 3) return layout;
  // A result of one pixel or one channel lies in both orders.
  const c10::DimVector& sizes = result.layout.sizes;
  const bool tells = sizes[1] > 1 && result.layout.numel() > sizes[0] * sizes[1];
  const bool was_last = layout.rank() == 4 && operand.layout.is_channels_last();
  return (tells ? result.layout.is_contiguous() : !was_last) ? layout : layout.channels_last();
}

}  // namespace firesteel
