// Convolutions.
#include "ops/family.h"
#include "ops/images.h"

namespace firesteel {
namespace {

using enum OpClass;

bool convolution(Derivation& d) {
  const int64_t spatial = d.layout(1).rank() - 2;
  const auto per_dim = [&](const char* name) { return per_axis(d.forward, d.node, name, spatial); };
  if (d.layout(0).rank() != spatial + 2 || per_dim("padding").empty()) return false;
  const bool transposed = is_transposed_convolution(d.node);
  const std::vector<bool> wanted = {d.wants(0), d.wants(1), d.wants(2)};
  std::vector<Layout> layouts(3);
  for (size_t i = 0; i < 3; ++i) {
    if (wanted[i]) layouts[i] = image_gradient_layout(d.forward, d.node, i);
  }
  const auto gradients = d.builder.call_giving(
      "convolution_backward",
      {d.gradient(), d.operand(0), d.operand(1), c10::DimVector{d.result_layout().sizes[1]},
       per_dim("stride"), per_dim("padding"), per_dim("dilation"), transposed,
       per_dim("output_padding"), d.operand("groups"), Expr::of_constant(wanted)},
      layouts);
  for (size_t i = 0; i < 3; ++i) d.give(i, [&] { return gradients[i]; });
  return true;
}

// For a node that gives the gradient of the input alone, or of the weight alone.
std::optional<ConvolutionForm> gradient(const Graph& graph, const Node& node) {
  std::optional<ConvolutionForm> form = window_geometry(graph, node);
  if (!form || std::ranges::count(node.results, kNoValue) != 2 || node.results[2] != kNoValue)
    return std::nullopt;
  if (node.results[0] != kNoValue && is_transposed_convolution(node)) {
    form->kind = ConvolutionForm::Kind::Forward;
    form->output = node.results[0];
  } else if (node.results[0] != kNoValue) {
    form->kind = ConvolutionForm::Kind::InputGradient;
    form->input = node.results[0];
  } else {
    form->kind = ConvolutionForm::Kind::WeightGradient;
    form->weight = node.results[1];
  }
  return form;
}

}  // namespace

Rows convolution_rows() {
  return {
      {.names = "conv2d",
       .op_class = Total,
       .layout = one_result_for_each_window,
       .derive = convolution,
       .convolution = window_geometry},
      {.names = "convolution conv1d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
       .op_class = Total,
       .derive = convolution,
       .convolution = window_geometry},
      {.names = "convolution_backward", .op_class = Total, .convolution = gradient},
  };
}

}  // namespace firesteel
