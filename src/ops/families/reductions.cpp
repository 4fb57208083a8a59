// Sums, extremes and softmax.
#include "ops/family.h"
#include "ops/means.h"

namespace firesteel {
namespace {

using enum OpClass;
using enum Primitive;

// The sizes that a reduction leaves of its first operand, with each reduced dimension kept.
std::optional<c10::DimVector> kept_sizes(const Graph& graph, const Node& node) {
  c10::DimVector sizes = graph.layout(node.arguments[0].value()).sizes;
  const Argument* argument = find_argument(node, "dim");
  if (argument != nullptr && argument->kind != Argument::Kind::Constant) return std::nullopt;
  const c10::IValue dim = argument == nullptr ? c10::IValue() : argument->constant;
  if (!dim.isNone() && !dim.isInt() && !dim.isIntList()) return std::nullopt;
  c10::DimVector dims = dim.isIntList() ? dim.toDimVector() : c10::DimVector();
  if (dim.isInt()) dims.push_back(dim.toInt());
  if (dims.empty() || sizes.empty()) std::ranges::fill(sizes, 1);
  for (size_t i = 0; i < dims.size() && !sizes.empty(); ++i)
    sizes[c10::maybe_wrap_dim(dims[i], std::ssize(sizes))] = 1;
  return sizes;
}

bool reduced(const Graph& graph, const Node& node, Layout& result) {
  std::optional<c10::DimVector> kept = kept_sizes(graph, node);
  if (!kept) return false;
  const Argument* keepdim = find_argument(node, "keepdim");
  if (keepdim != nullptr && keepdim->constant.toBool()) return contiguous(*kept, result);
  const Argument* dims = find_argument(node, "dim");
  if (dims == nullptr || dims->is_none()) return contiguous({}, result);
  if (!dims->constant.isIntList() || dims->constant.toIntList().empty() || kept->empty())
    return false;
  for (const int64_t dim : dims->constant.toDimVector())
    (*kept)[c10::maybe_wrap_dim(dim, std::ssize(*kept))] = -1;
  kept->erase(std::remove(kept->begin(), kept->end(), -1), kept->end());
  return contiguous(*kept, result);
}

bool over_named_dim(LoopBuilder& b) {
  const Argument* argument = b.argument("dim");
  if (argument == nullptr)
    return b.layout(0) != nullptr && b.layout(0)->rank() == 1 && b.over_rows(0);
  const c10::IValue& dim = argument->constant;
  if (dim.isInt()) return b.over_rows(dim.toInt());
  return dim.isIntList() && dim.toIntList().size() == 1 && b.over_rows(dim.toIntList()[0]);
}

template <Primitive Which>
Term along_rows(LoopBuilder& b) {
  return over_named_dim(b) ? b.emit(Which, b.operand(0)) : Term();
}

template <bool Mean>
Term across(LoopBuilder& b) {
  const std::optional<c10::DimVector> kept = kept_sizes(b.graph, b.node);
  return kept ? b.sum_across(*kept, Mean) : Term();
}

template <bool Mean>
bool sum(Derivation& d) {
  const std::optional<c10::DimVector> kept = kept_sizes(d.forward, d.node);
  if (!kept) return false;
  const Layout& input = d.layout(0);
  if (!Mean) return d.give(0, [&] { return d.gradient().reshape(*kept).expand(input.sizes); });
  return spread_evenly(d, *kept);
}

template <bool Log>
bool softmax(Derivation& d) {
  if (!d.constant("dim").isInt() || d.layout(0).rank() == 0) return false;
  return d.give_contiguous(0, [&] {
    const c10::DimVector dim = {d.constant("dim").toInt()};
    const Expr g = d.gradient(), y = d.result();
    if (!Log) return y * (g - (g * y).sum(dim));
    const Expr total = g.sum(dim);
    return g - y.call("exp") * total;
  });
}

template <bool Log>
bool softmax_unfused(Derivation& d) {
  return d.give(0, [&] {
    const Expr dtype = Expr::of_constant(d.result_layout().dtype);
    return d.builder.call_giving(Log ? "_log_softmax_backward_data" : "_softmax_backward_data",
                                 {d.gradient(), d.result(), d.operand("dim"), dtype},
                                 {d.result_layout().contiguous()})[0];
  });
}

template <bool Log>
bool softmax_backward(GraphBuilder& b, const Node& node) {
  const Layout given = b.operand(node, 0).layout();
  if (given.rank() == 0 || given.dtype != b.dtype || given.sizes != b.operand(node, 1).sizes())
    return false;
  b.dtype = at::toOpMathType(b.dtype);
  const c10::DimVector dim = {node.arguments[2].constant.toInt()};
  const Expr g = b.operand(node, 0).converted().contiguous();
  const Expr y = b.operand(node, 1).converted().contiguous();
  const Expr total = (Log ? g : g * y).sum(dim);
  if (Log) b.define_rounded("sub.Tensor", {g, y.call("exp") * total}, node.results[0]);
  if (!Log) b.define_rounded("mul.Tensor", {y, g - total}, node.results[0]);
  return true;
}

// The spectral and nuclear norms of a matrix take singular values, which NaN has none of.
bool may_decompose(const Graph& graph, const Node& node) {
  const c10::IValue order = constant_of(node, "ord"), dims = constant_of(node, "dim");
  if (order.isString()) return order.toStringView() != "fro";
  const int64_t rank =
      dims.isNone() ? graph.layout(node.arguments[0].value()).rank() : std::ssize(dims.toListRef());
  return !order.isNone() && rank != 1;
}

}  // namespace

Rows reductions_rows() {
  return {
      {.names = "sum",
       .op_class = Total,
       .layout = reduced,
       .derive = sum<false>,
       .loop = along_rows<RowSum>,
       .second_loop = across<false>},
      {.names = "mean",
       .op_class = Total,
       .layout = reduced,
       .derive = sum<true>,
       .loop = along_rows<RowMean>,
       .second_loop = across<true>},
      {.names = "amax", .op_class = Total, .layout = reduced, .loop = along_rows<RowMax>},
      {.names = "softmax _softmax",
       .op_class = Total,
       .layout = broadcast_contiguous,
       .derive = softmax<false>,
       .derive_unfused = softmax_unfused<false>,
       .precision = Precision::Full,
       .loop = along_rows<Softmax>},
      {.names = "_safe_softmax",
       .op_class = Total,
       .layout = broadcast_contiguous,
       .derive = softmax<false>,
       .derive_unfused = softmax_unfused<false>,
       .precision = Precision::Full,
       .loop = along_rows<SafeSoftmax>},
      {.names = "log_softmax _log_softmax",
       .op_class = Total,
       .layout = broadcast_contiguous,
       .derive = softmax<true>,
       .derive_unfused = softmax_unfused<true>,
       .precision = Precision::Full,
       .loop = along_rows<LogSoftmax>},
      {.names = "_softmax_backward_data", .op_class = Total, .lower = softmax_backward<false>},
      {.names = "_log_softmax_backward_data", .op_class = Total, .lower = softmax_backward<true>},
      {.names = "linalg_norm", .op_class = Total, .raises_if = may_decompose},
      {.names = "max min amin argmax argmin all any prod nansum var std var_mean logsumexp cumsum "
                "cumprod norm linalg_vector_norm glu",
       .op_class = Total},
  };
}

}  // namespace firesteel
