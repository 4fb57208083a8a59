// Maxima and averages over windows.
#include "ops/family.h"
#include "ops/images.h"
#include "ops/means.h"

namespace firesteel {
namespace {

using enum OpClass;

Layout like_the_image(const Derivation& d) { return image_gradient_layout(d.forward, d.node, 0); }

bool max_pool(Derivation& d) {
  return d.give(0, [&] {
    return d.by_backward_op("max_pool2d_with_indices_backward", 6, like_the_image(d), d.result(1));
  });
}

bool average_pool(Derivation& d) {
  return d.give(0, [&] { return d.by_backward_op("avg_pool2d_backward", 7, like_the_image(d)); });
}

bool adaptive_average_pool(Derivation& d) {
  const c10::DimVector& input = d.layout(0).sizes;
  const bool is_line = name_of(d.node).ends_with("1d");
  const int64_t area = (is_line ? 1 : input[input.size() - 2]) * input.back();
  // Eager takes a mean, and restrides it where the channels are last.
  if (d.result_layout().numel() * area == d.layout(0).numel())
    return spread_evenly(d, d.result_layout().sizes, d.layout(0).strides[1] == 1);
  return !is_line && d.give(0, [&] {
    return d.by_backward_op("_adaptive_avg_pool2d_backward", 1, like_the_image(d));
  });
}

bool adaptive_pool(const Graph& graph, const Node& node, Layout& result) {
  const Layout& input = *graph.layout(node.arguments[0]);
  const c10::DimVector plane = node.arguments[1].constant.toDimVector();
  return has_channels_first(input) && plane.size() == 2 && std::ranges::min(plane) > 0 &&
         contiguous({input.sizes[0], input.sizes[1], plane[0], plane[1]}, result);
}

bool global_average(GraphBuilder& b, const Node& node) {
  const c10::DimVector sizes = b.graph.layout(node.results[0]).sizes;
  if (sizes.back() != 1 || sizes[sizes.size() - 2] != 1) return false;
  b.define("mean.dim", {b.operand(node, 0), c10::DimVector{-2, -1}, true}, node.results);
  return true;
}

}  // namespace

Rows pooling_rows() {
  return {
      {.names = "max_pool2d",
       .op_class = Total,
       .keeps_order = true,
       .layout = one_result_for_each_window,
       .convolution = window_geometry},
      {.names = "max_pool2d_with_indices", .op_class = Total, .derive = max_pool},
      {.names = "avg_pool2d", .op_class = Total, .keeps_order = true, .derive = average_pool},
      {.names = "adaptive_avg_pool1d", .op_class = Total, .derive = adaptive_average_pool},
      {.names = "adaptive_avg_pool2d",
       .op_class = Total,
       .layout = adaptive_pool,
       .derive = adaptive_average_pool,
       .lower = global_average},
      {.names =
           "max_pool1d max_pool3d avg_pool1d avg_pool3d adaptive_avg_pool3d "
           "max_pool2d_with_indices_backward avg_pool2d_backward _adaptive_avg_pool2d_backward",
       .op_class = Total},
  };
}

}  // namespace firesteel
