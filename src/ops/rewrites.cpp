// Ops restated as other ops. All tensors here are plain, not empty, and of one floating dtype.
#include <ATen/core/Reduction.h>

#include "ops/families.h"
#include "ops/graph_builder.h"

namespace firesteel {
namespace {

std::vector<Expr> operands(GraphBuilder& b, const Node& node, size_t count) {
  std::vector<Expr> found;
  for (size_t i = 0; i < count; ++i) found.push_back(b.operand(node, i));
  return found;
}

// The draws are eager's: the same op, over memory in the same order.
bool dropout(GraphBuilder& b, const Node& node) {
  const Expr input = b.operand(node, 0);
  const double kept = 1 - node.arguments[1].constant.toDouble();
  Layout layout = b.graph.layout(node.results[0]);
  if (kept <= 0 || node.results[0] == input.value() || !input.layout().dense()) return false;
  layout.strides = input.layout().strides;
  layout.dtype = c10::kBool;
  const Expr mask = b.empty(layout);
  b.define("bernoulli_.float", {mask, kept}, mask.value());
  const double scale = b.dtype == c10::kFloat ? 1 / static_cast<float>(kept) : 1 / kept;
  b.define("mul.Tensor", {input, mask.converted() * scale}, node.results);
  return true;
}

bool batch_norm(GraphBuilder& b, const Node& node) {
  const bool training = node.arguments[5].constant.toBool();
  const int64_t channels = b.graph.layout(node.results[0]).sizes[1];
  const Layout statistics = Layout::contiguous({training ? channels : 0}, b.dtype);
  b.define("native_batch_norm", operands(b, node, 8),
           {node.results[0], b.new_result(statistics), b.new_result(statistics)});
  return true;
}

bool max_pool(GraphBuilder& b, const Node& node) {
  Layout indices = b.graph.layout(node.results[0]);
  indices.dtype = c10::kLong;
  b.define("max_pool2d_with_indices", operands(b, node, 6),
           {node.results[0], b.new_result(indices)});
  return true;
}

template <bool OfLogits>
bool likelihood_loss(GraphBuilder& b, const Node& node) {
  std::vector<Expr> arguments = operands(b, node, 5);
  if (arguments[0].layout().rank() != 2 || arguments[1].layout().dtype != c10::kLong ||
      (OfLogits && node.arguments[5].constant.toDouble() != 0)) {
    return false;
  }
  if (OfLogits) arguments[0] = arguments[0].call("log_softmax.int", {1});
  b.define("nll_loss_forward", arguments,
           {node.results[0], b.new_result(Layout::contiguous({}, b.dtype))});
  return true;
}

bool l1_loss(GraphBuilder& b, const Node& node) {
  const int64_t reduction = node.arguments[2].constant.toInt();
  const Expr error = b.operand(node, 0) - b.operand(node, 1);
  if (reduction == at::Reduction::None) {
    b.define("abs", {error}, node.results);
  } else {
    b.define(reduction == at::Reduction::Mean ? "mean" : "sum", {error.call("abs")}, node.results);
  }
  return true;
}

// Each part is written in place by the loop that computes it.
template <bool Stacks>
bool join(GraphBuilder& b, const Node& node) {
  const Layout layout = b.graph.layout(node.results[0]);
  if (!node.arguments[1].constant.isInt() || b.dtype != c10::kFloat) return false;
  const int64_t dim = c10::maybe_wrap_dim(node.arguments[1].constant.toInt(), layout.rank());
  b.empty(layout);
  b.rename_last_result(node.results[0]);
  const Expr whole = b.value(node.results[0]);
  int64_t start = 0;
  for (const ValueId part : node.arguments[0].values) {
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

}  // namespace

void add_rewrites(OpTable& table) {
  table.set(&OpInfo::expose, "dropout", dropout);
  table.set(&OpInfo::expose, "batch_norm", batch_norm);
  table.set(&OpInfo::expose, "max_pool2d", max_pool);
  table.set(&OpInfo::expose, "cross_entropy_loss", likelihood_loss<true>);
  table.set(&OpInfo::expose, "nll_loss nll_loss_nd", likelihood_loss<false>);
  table.set(&OpInfo::expose, "l1_loss", l1_loss);
  table.set(&OpInfo::lower, "cat concat concatenate", join<false>);
  table.set(&OpInfo::lower, "stack", join<true>);
}

}  // namespace firesteel
