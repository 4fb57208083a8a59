#include "ops/images.h"

#include <ATen/OpMathType.h>

#include "ops/op_info.h"

namespace firesteel {
namespace {

std::array<int64_t, 2> pair_of(const Node& node, std::string_view name,
                               std::array<int64_t, 2> absent = {}) {
  const c10::DimVector values = constant_of(node, name).toDimVector();
  return values.empty() ? absent : std::array{values.front(), values.back()};
}

}  // namespace

std::optional<ConvolutionForm> window_geometry(const Graph& graph, const Node& node) {
  const bool is_backward = find_argument(node, "grad_output") != nullptr;
  const ValueId input = node.arguments[is_backward ? 1 : 0].value();
  const ValueId output = is_backward ? node.arguments[0].value() : node.results[0];
  const Layout& like = graph.layout(output);
  const auto suits = [&](ValueId value, int64_t rank) {
    return suits_form(graph, value, like.device) && graph.layout(value).dtype == like.dtype &&
           graph.layout(value).rank() == rank;
  };
  const c10::IValue transposed = constant_of(node, "transposed");
  if (!suits(input, 4) || !suits(output, 4) || !constant_of(node, "padding").isIntList() ||
      (transposed.isBool() && transposed.toBool())) {
    return std::nullopt;
  }
  ConvolutionForm form = {.kind = ConvolutionForm::Kind::MaxPool,
                          .dtype = like.dtype,
                          .input = input,
                          .output = output};
  form.epilogue.cast(form.epilogue.result(at::toOpMathType(like.dtype)), like.dtype);
  form.padding = pair_of(node, "padding");
  form.dilation = pair_of(node, "dilation");
  const Argument* weight = find_argument(node, "weight");
  if (weight == nullptr) {
    form.window = pair_of(node, "kernel_size");
    form.stride = pair_of(node, "stride", form.window);
    return form;
  }
  form.kind = ConvolutionForm::Kind::Forward;
  form.weight = weight->value();
  if (const Argument* bias = find_argument(node, "bias")) form.bias = bias->value();
  if (!suits(form.weight, 4) || (form.bias != kNoValue && !suits(form.bias, 1)))
    return std::nullopt;
  form.window = {graph.layout(form.weight).sizes[2], graph.layout(form.weight).sizes[3]};
  form.stride = pair_of(node, "stride");
  form.groups = constant_of(node, "groups").toInt();
  return form;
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
  if (tells ? result.layout.is_contiguous() : !operand.layout.is_channels_last()) return layout;
  for (int64_t& stride : std::span(layout.strides).subspan(2)) stride *= layout.sizes[1];
  layout.strides[1] = 1;
  return layout;
}

}  // namespace firesteel
