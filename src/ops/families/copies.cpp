// Ops that copy, convert, join or rearrange elements. Some give their operand if it will do.
#include "ops/family.h"

namespace firesteel {
namespace {

using enum OpClass;
using enum Primitive;

template <size_t Source>
Term copy(LoopBuilder& b) {
  const Layout* source = b.layout(Source);
  // Only a reshape that keeps the sizes is an elementwise copy.
  if (Source == 0 && (source == nullptr || source->sizes != b.result().sizes)) return {};
  if (source != nullptr && source->rank() > b.result().rank()) return {};
  return b.argument("pin_memory") == nullptr ? b.emit(Copy, b.operand(Source)) : Term();
}

bool concatenation(const Graph& graph, const Node& node, Layout& result) {
  const auto& parts = node.arguments[0].values;
  c10::DimVector sizes = graph.layout(parts[0]).sizes;
  if (sizes.empty() || !node.arguments[1].constant.isInt()) return false;
  const int64_t dim = c10::maybe_wrap_dim(node.arguments[1].constant.toInt(), std::ssize(sizes));
  int64_t total = 0;
  bool all_channels_last = sizes.size() >= 4;
  for (const ValueId part : parts) {
    const Layout& layout = graph.layout(part);
    if (layout.sizes.size() != sizes.size()) return false;
    total += sizes[dim] = layout.sizes[dim];
    if (layout.sizes != sizes) return false;
    all_channels_last = all_channels_last && layout.strides[1] <= layout.strides.back() &&
                        layout.strides[1] < layout.strides[0] && !layout.is_contiguous();
  }
  sizes[dim] = total;
  return !all_channels_last && contiguous(std::move(sizes), result);
}

template <bool Stacks>
bool join(Derivation& d) {
  if (!d.constant("dim").isInt()) return false;
  const int64_t dim = c10::maybe_wrap_dim(d.constant("dim").toInt(), d.result_layout().rank());
  int64_t start = 0;
  for (const ValueId part : d.node.arguments[0].values) {
    if (d.forward.layout(part).numel() == 0) continue;
    const int64_t length = Stacks ? 1 : d.forward.layout(part).sizes[dim];
    if (d.wants_value(part)) {
      d.add(part, Stacks ? d.gradient().call("select.int", {dim, start})
                         : d.gradient().call("narrow", {dim, start, length}));
    }
    start += length;
  }
  return true;
}

// Each part is written in place by the loop that computes it.
template <bool Stacks>
bool join(GraphBuilder& b, const Node& node) {
  const Layout layout = b.graph.layout(node.results[0]);
  if (!node.arguments[1].constant.isInt()) return false;
  const int64_t dim = c10::maybe_wrap_dim(node.arguments[1].constant.toInt(), layout.rank());
  b.empty(layout);
  b.rename_last_result(node.results[0]);
  const Expr whole = b.value(node.results[0]);
  int64_t start = 0;
  for (const ValueId part : node.arguments[0].values) {
    if (b.graph.layout(part).numel() == 0) continue;
    Layout place = layout;
    place.offset += start * layout.strides[dim];
    if (Stacks) {
      place.sizes.erase(place.sizes.begin() + dim);
      place.strides.erase(place.strides.begin() + dim);
    } else {
      place.sizes[dim] = b.graph.layout(part).sizes[dim];
    }
    const int64_t length = Stacks ? 1 : place.sizes[dim];
    const ValueId view = b.graph.add_tensor(std::move(place), 0, whole.value());
    if (Stacks) {
      b.define("select.int", {whole, dim, start}, view);
    } else {
      b.define("narrow", {whole, dim, start, length}, view);
    }
    b.define("copy_", {b.value(view), b.value(part)}, view);
    start += length;
  }
  return true;
}

bool dropout_with_mask(Derivation& d) {
  const c10::IValue train = d.constant("train");
  const double dropped = train.isBool() && !train.toBool() ? 0 : d.constant("p").toDouble();
  return d.give(0, [&] {
    return d.gradient().call("native_dropout_backward",
                             {d.result(1), dropped == 1 ? 0 : 1 / (1 - dropped)});
  });
}

Term masked_scale(LoopBuilder& b) {
  return b.emit(Mul, b.emit(Mul, b.operand(0), b.operand(1)), b.operand(2));
}

// For ops that are their own inverse, or their own adjoint.
bool repeat_op(Derivation& d) {
  return d.give(0, [&] {
    std::vector<Expr> arguments = {d.gradient()};
    for (size_t i = 1; i < d.node.arguments.size(); ++i) arguments.push_back(d.operand(i));
    return d.builder.call(name_of(d.node), arguments);
  });
}

bool roll(Derivation& d) {
  c10::DimVector shifts = d.constant("shifts").toDimVector();
  for (int64_t& shift : shifts) shift = -shift;
  return d.give(0, [&] { return d.gradient().call("roll", {shifts, d.operand(2)}); });
}

bool pad(Derivation& d) {
  const c10::IValue mode = d.constant("mode");
  if (mode.isString() && mode.toStringView() != "constant") return false;
  c10::DimVector widths = d.constant("pad").toDimVector();
  for (int64_t& width : widths) width = -width;
  return d.give(0, [&] { return d.gradient().call("constant_pad_nd", {widths}); });
}

}  // namespace

Rows copies_rows() {
  return {
      {.names = "contiguous", .op_class = View, .derive = pass_gradient_on, .loop = copy<0>},
      {.names = "to",
       .op_class = View,
       .layout = like_first,
       .derive = pass_gradient_on,
       .precision = Precision::Own,
       .loop = copy<0>},
      {.names = "type_as", .op_class = View, .loop = copy<0>},
      {.names = "dropout feature_dropout alpha_dropout", .op_class = View},
      {.names = "native_dropout", .op_class = Total, .derive = dropout_with_mask},
      {.names = "native_dropout_backward",
       .op_class = Total,
       .layout = like_operands,
       .loop = masked_scale},
      {.names = "clone",
       .op_class = Total,
       .keeps_order = true,
       .derive = pass_gradient_on,
       .loop = copy<0>},
      {.names = "_to_copy",
       .op_class = Total,
       .derive = pass_gradient_on,
       .precision = Precision::Own,
       .loop = copy<0>},
      {.names = "copy", .op_class = Total, .layout = like_operands, .loop = copy<1>},
      {.names = "cat concat concatenate",
       .op_class = Total,
       .keeps_order = true,
       .layout = concatenation,
       .derive = join<false>,
       .lower = join<false>},
      {.names = "stack", .op_class = Total, .derive = join<true>, .lower = join<true>},
      {.names = "flip tril triu", .op_class = Total, .derive = repeat_op},
      {.names = "roll", .op_class = Total, .derive = roll},
      {.names = "pad constant_pad_nd", .op_class = Total, .keeps_order = true, .derive = pad},
      {.names =
           "hstack vstack repeat tile broadcast_tensors meshgrid pixel_shuffle pixel_unshuffle "
           "im2col upsample_nearest1d upsample_bicubic2d slice_backward",
       .op_class = Total},
  };
}

}  // namespace firesteel
