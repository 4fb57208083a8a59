// Convolution and pooling. Our kernels cover two dimensions, and write their channels last.
#include "ops/convolutions.h"

#include "ops/families.h"
#include "ops/graph_builder.h"

namespace firesteel {
namespace {

using Kind = ConvolutionForm::Kind;

// With fewer channels most lanes would idle; with more taps a window would not fit a block.
constexpr int64_t kFewestChannels = 8, kMostTaps = 256;

std::array<int64_t, 2> pair_of(const Node& node, std::string_view name,
                               std::array<int64_t, 2> absent = {}) {
  const c10::DimVector values = constant_of(node, name).toDimVector();
  return values.empty() ? absent : std::array{values.front(), values.back()};
}

bool is_images(const Graph& graph, ValueId value) {
  if (value == kNoValue) return false;
  const Layout& layout = graph.layout(value);
  return layout.plain && layout.dtype == c10::kFloat && layout.rank() == 4 && layout.numel() > 0;
}

// The form of a forward op, whatever the strides of its images.
std::optional<ConvolutionForm> geometry(const Graph& graph, const Node& node, ValueId input,
                                        ValueId output) {
  const c10::IValue transposed = constant_of(node, "transposed");
  if (!is_images(graph, input) || !is_images(graph, output) ||
      !constant_of(node, "padding").isIntList() || (transposed.isBool() && transposed.toBool())) {
    return std::nullopt;
  }
  ConvolutionForm form = {.kind = Kind::ByChannel, .input = input, .output = output};
  form.padding = pair_of(node, "padding");
  form.dilation = pair_of(node, "dilation");
  const int64_t ins = graph.layout(input).sizes[1], outs = graph.layout(output).sizes[1];
  const Argument* weight = find_argument(node, "weight");
  if (weight == nullptr) {
    form.window = pair_of(node, "kernel_size");
    form.stride = pair_of(node, "stride", form.window);
    return ins >= kFewestChannels ? std::optional(form) : std::nullopt;
  }
  form.weight = weight->value();
  if (!is_images(graph, form.weight) || !graph.layout(form.weight).is_contiguous())
    return std::nullopt;
  form.window = {graph.layout(form.weight).sizes[2], graph.layout(form.weight).sizes[3]};
  form.stride = pair_of(node, "stride");
  form.groups = constant_of(node, "groups").toInt();
  if (const Argument* bias = find_argument(node, "bias")) form.epilogue.bias = bias->value();
  if (form.epilogue.bias != kNoValue) {
    const Layout& bias = graph.layout(form.epilogue.bias);
    if (!bias.plain || bias.dtype != c10::kFloat || !bias.is_contiguous()) return std::nullopt;
  }
  if (form.groups != ins || form.groups != outs) form.kind = Kind::Forward;
  const int64_t lanes = form.kind == Kind::Forward ? outs / form.groups : outs;
  const bool fits = lanes >= kFewestChannels && form.window[0] * form.window[1] <= kMostTaps;
  return fits ? std::optional(form) : std::nullopt;
}

std::optional<ConvolutionForm> forward(const Graph& graph, const Node& node) {
  const auto form = geometry(graph, node, node.arguments[0].value(), node.results[0]);
  const bool fits = form && is_channels_last(graph.layout(form->output)) &&
                    (form->kind == Kind::Forward || graph.layout(form->input).strides[1] == 1);
  return fits ? form : std::nullopt;
}

std::optional<ConvolutionForm> backward_geometry(const Graph& graph, const Node& node) {
  const auto form = geometry(graph, node, node.arguments[1].value(), node.arguments[0].value());
  return form && form->kind == Kind::Forward && form->groups == 1 ? form : std::nullopt;
}

std::optional<ConvolutionForm> backward(const Graph& graph, const Node& node) {
  auto form = backward_geometry(graph, node);
  if (!form || std::ranges::count(node.results, kNoValue) != 2 || node.results[2] != kNoValue ||
      !is_channels_last(graph.layout(form->output))) {
    return std::nullopt;
  }
  if (node.results[0] != kNoValue) {
    form->kind = Kind::InputGradient;
    form->input = node.results[0];
    return is_channels_last(graph.layout(form->input)) ? form : std::nullopt;
  }
  form->kind = Kind::WeightGradient;
  form->weight = node.results[1];
  return graph.layout(form->weight).is_contiguous() ? form : std::nullopt;
}

Expr with_channels_last(GraphBuilder& b, const Expr& images) {
  if (is_channels_last(images.layout())) return images;
  return b.call_giving("clone", {images, Expr::of_constant(c10::MemoryFormat::ChannelsLast)},
                       {channels_last(images.layout())})[0];
}

// Appends the node, and a copy after it where its first result has to be in another order.
void append_channels_last(GraphBuilder& b, Node node) {
  const ValueId result = node.results[0];
  const bool copies = result != kNoValue && !is_channels_last(b.graph.layout(result));
  if (copies) node.results[0] = b.new_result(channels_last(b.graph.layout(result)));
  const ValueId written = node.results[0];
  b.graph.append(std::move(node));
  if (copies)
    b.define("clone", {b.value(written), Expr::of_constant(c10::MemoryFormat::Contiguous)}, result);
}

bool lower_forward(GraphBuilder& b, const Node& node) {
  const auto form = geometry(b.graph, node, node.arguments[0].value(), node.results[0]);
  // Pooling alone does not repay two copies.
  if (!form || form->weight == kNoValue) return false;
  Node own = node;
  if (form->kind == Kind::ByChannel)
    own.arguments[0] = with_channels_last(b, b.operand(node, 0)).argument();
  append_channels_last(b, std::move(own));
  return true;
}

// One node for each gradient.
bool lower_backward(GraphBuilder& b, const Node& node) {
  if (!backward_geometry(b.graph, node)) return false;
  const Expr gradient = with_channels_last(b, b.operand(node, 0));
  if (node.results[2] != kNoValue)
    b.define("sum.dim_IntList", {gradient, c10::DimVector{0, 2, 3}}, node.results[2]);
  for (const size_t index : {1, 0}) {
    if (node.results[index] == kNoValue) continue;
    Node one = node;
    one.arguments[0] = gradient.argument();
    one.arguments.back().constant = std::vector{index == 0, index == 1, false};
    one.results.assign(3, kNoValue);
    one.results[index] = node.results[index];
    append_channels_last(b, std::move(one));
  }
  return true;
}

}  // namespace

Layout channels_last(Layout layout) {
  const c10::DimVector& sizes = layout.sizes;
  layout.strides = {sizes[1] * sizes[2] * sizes[3], 1, sizes[1] * sizes[3], sizes[1]};
  return layout;
}

bool is_channels_last(const Layout& layout) {
  return layout.rank() == 4 && layout.plain &&
         layout.matches(layout.sizes, channels_last(layout).strides);
}

Layout image_gradient_layout(const Graph& graph, const Node& node, size_t position) {
  const GraphValue& operand = graph.values[node.arguments[position].value()];
  const GraphValue& result = graph.values[node.results[0]];
  if (operand.reordered) return operand.layout;
  Layout layout = Layout::contiguous(operand.layout.sizes, operand.layout.dtype);
  if (result.reordered || layout.rank() < 3) return layout;
  // A result of one pixel or one channel lies in both orders.
  const c10::DimVector& sizes = result.layout.sizes;
  const bool tells = sizes[1] > 1 && result.layout.numel() > sizes[0] * sizes[1];
  if (tells ? result.layout.is_contiguous() : !is_channels_last(operand.layout)) return layout;
  for (int64_t& stride : std::span(layout.strides).subspan(2)) stride *= layout.sizes[1];
  layout.strides[1] = 1;
  return layout;
}

bool is_own_convolution(const Graph& graph, const Node& node) {
  return op_info(node.op).convolution == forward && find_argument(node, "weight") != nullptr &&
         geometry(graph, node, node.arguments[0].value(), node.results[0]);
}

void add_convolution_ops(OpTable& table) {
  constexpr OpClass kTotal = OpClass::Total;
  table.add("conv2d convolution max_pool2d",
            {.op_class = kTotal, .convolution = forward, .lower = lower_forward});
  table.add("convolution_backward",
            {.op_class = kTotal, .convolution = backward, .lower = lower_backward});
  table.add(
      "conv1d conv3d conv_transpose1d conv_transpose2d conv_transpose3d max_pool1d max_pool3d "
      "max_pool2d_with_indices max_pool2d_with_indices_backward avg_pool1d avg_pool2d avg_pool3d "
      "avg_pool2d_backward adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d "
      "_adaptive_avg_pool2d_backward",
      {.op_class = kTotal});
}

}  // namespace firesteel
