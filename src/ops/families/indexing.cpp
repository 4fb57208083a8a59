// Ops that pick or place elements by their positions, and the sparse layouts.
#include "ops/family.h"

namespace firesteel {
namespace {

using enum OpClass;

Expr into_zeros(Derivation& d, const char* op, std::vector<Expr> arguments) {
  const Expr zeros = d.builder.zeros(d.layout(0).sizes);
  arguments.insert(arguments.begin(), zeros);
  return d.builder.call_giving(op, arguments, {zeros.layout()})[0];
}

bool embedding(const Graph& graph, const Node& node, Layout& result) {
  c10::DimVector sizes = graph.layout(node.arguments[1])->sizes;
  sizes.push_back(graph.layout(node.arguments[0])->sizes[1]);
  return contiguous(std::move(sizes), result);
}

bool embedding(Derivation& d) {
  if (d.constant("sparse").toBool()) return false;
  return d.give(0, [&] {
    const Layout table = d.layout(0).contiguous();
    return d.builder.call_giving(
        "embedding_dense_backward",
        {d.gradient(), d.operand(1), table.sizes[0], d.operand(2), d.operand(3)}, {table})[0];
  });
}

// Each table of the result's rank is the same one.
bool embedding(GraphBuilder& b, const Node& node) {
  const c10::DimVector sizes = b.graph.layout(node.results[0]).sizes;
  const Expr table = b.operand(node, 0);
  if (sizes.size() < 2 || table.layout().rank() != 2) return false;
  c10::DimVector tables = sizes;
  tables[sizes.size() - 2] = table.sizes()[0];
  const Expr rows = b.operand(node, 1).call("unsqueeze", {-1}).expand(sizes);
  b.define("gather", {table.expand(tables), -2, rows}, node.results);
  return true;
}

Term gather(LoopBuilder& b) {
  const c10::IValue dim = constant_of(b.node, "dim");
  return dim.isInt() ? b.take(dim.toInt(), b.operand(2)) : Term();
}

bool gather(Derivation& d) {
  if (!d.constant("dim").isInt() || d.constant("sparse_grad").toBool()) return false;
  d.keep(0);
  return d.give(
      0, [&] { return into_zeros(d, "scatter_add", {d.operand(1), d.operand(2), d.gradient()}); });
}

bool top_k(Derivation& d) {
  return d.give(
      0, [&] { return into_zeros(d, "scatter_add", {d.operand(2), d.result(1), d.gradient()}); });
}

bool index_select(Derivation& d) {
  return d.constant("dim").isInt() && d.give(0, [&] {
    return into_zeros(d, "index_add", {d.operand(1), d.operand(2), d.gradient()});
  });
}

bool index_select(GraphBuilder& b, const Node& node) {
  const c10::DimVector sizes = b.graph.layout(node.results[0]).sizes;
  if (sizes.empty() || !node.arguments[1].constant.isInt()) return false;
  const int64_t dim = c10::maybe_wrap_dim(node.arguments[1].constant.toInt(), std::ssize(sizes));
  c10::DimVector along(sizes.size(), 1);
  along[dim] = sizes[dim];
  b.define("gather", {b.operand(node, 0), dim, b.operand(node, 2).reshape(along).expand(sizes)},
           node.results);
  return true;
}

bool has_mask(const Graph& graph, const Node& node) {
  return std::ranges::any_of(node.arguments[1].values, [&](ValueId index) {
    return index != kNoValue && graph.layout(index).item_bytes() == 1;
  });
}

bool index(Derivation& d) {
  return d.give(0, [&] { return into_zeros(d, "index_put", {d.operand(1), d.gradient(), true}); });
}

bool index_add(Derivation& d) {
  const c10::IValue alpha = d.constant("alpha");
  if (!d.constant("dim").isInt() || !alpha.isScalar() || !alpha.toScalar().equal(1) ||
      d.layout(3).rank() == 0 || d.layout(2).rank() != 1)
    return false;
  d.give(0, [&] { return d.gradient(); });
  return d.give(3, [&] {
    d.keep(3);
    return d.builder.call_giving("index_select", {d.gradient(), d.operand(1), d.operand(2)},
                                 {d.layout(3).contiguous()})[0];
  });
}

std::optional<RowsForm> rows_of(const Graph& graph, const Node& node, ValueId table,
                                const Argument& numbers, ValueId added = kNoValue) {
  if (numbers.values.size() != 1) return std::nullopt;
  const Layout& out = graph.layout(node.results[0]);
  bool suits = out.is_contiguous() && numbers.values[0] != kNoValue;
  node.for_each_operand([&](ValueId value) {
    suits &= suits_form(graph, value, out.device) && graph.layout(value).is_contiguous() &&
             graph.layout(value).dtype == (value == numbers.values[0] ? c10::kLong : out.dtype);
  });
  if (!suits) return std::nullopt;
  const Layout& whole = added == kNoValue ? graph.layout(table) : out;
  if (whole.rank() == 0) return std::nullopt;
  const int64_t width = whole.numel() / whole.sizes[0];
  if (graph.layout(added == kNoValue ? node.results[0] : added).numel() !=
      graph.layout(numbers.values[0]).numel() * width)
    return std::nullopt;
  return RowsForm{table,
                  numbers.values[0],
                  added,
                  node.results[0],
                  whole.sizes[0],
                  width,
                  numbers.kind == Argument::Kind::OptionalTensorList,
                  -1,
                  std::make_shared<const Node>(node)};
}

bool is_along_rows(const Node& node) {
  const Argument* dim = find_argument(node, "dim");
  return dim == nullptr || (dim->constant.isInt() && dim->constant.toInt() == 0);
}

template <size_t Numbers>
std::optional<RowsForm> picked_rows(const Graph& graph, const Node& node) {
  const ValueId table = node.arguments[0].value();
  if (table == kNoValue || !is_along_rows(node)) return std::nullopt;
  return rows_of(graph, node, table, node.arguments[Numbers]);
}

template <size_t Numbers>
std::optional<RowsForm> added_rows(const Graph& graph, const Node& node) {
  // `alpha`, or `accumulate`.
  const c10::IValue& last = node.arguments.back().constant;
  const ValueId added = node.arguments[Numbers + 1].value();
  if (added == kNoValue || !is_along_rows(node) || !last.isScalar() ||
      last.toScalar().toDouble() != 1)
    return std::nullopt;
  return rows_of(graph, node, node.arguments[0].value(), node.arguments[Numbers], added);
}

std::optional<RowsForm> embedding_gradient(const Graph& graph, const Node& node) {
  if (constant_of(node, "scale_grad_by_freq").toBool()) return std::nullopt;
  auto form = rows_of(graph, node, kNoValue, node.arguments[1], node.arguments[0].value());
  if (form) form->skipped = constant_of(node, "padding_idx").toInt();
  return form;
}

// Whether there is work to do, or it gives its operand, is no part of a layout.
bool always(const Graph& /*graph*/, const Node& /*node*/) { return true; }

}  // namespace

Rows indexing_rows() {
  return {
      {.names = "embedding",
       .op_class = Checked,
       .layout = embedding,
       .derive = embedding,
       .loop_types = LoopTypes::Lookup,
       .rows = picked_rows<1>,
       .lower = embedding},
      {.names = "gather",
       .op_class = Checked,
       .derive = gather,
       .loop = gather,
       .loop_types = LoopTypes::Lookup},
      {.names = "index_select",
       .op_class = Checked,
       .derive = index_select,
       .loop_types = LoopTypes::Lookup,
       .rows = picked_rows<2>,
       .lower = index_select},
      {.names = "index",
       .op_class = Checked,
       .data_decides_if = has_mask,
       .derive = index,
       .rows = picked_rows<1>},
      {.names = "index_add", .op_class = Checked, .derive = index_add, .rows = added_rows<2>},
      {.names = "index_put", .op_class = Checked, .rows = added_rows<1>},
      {.names = "embedding_dense_backward", .op_class = Checked, .rows = embedding_gradient},
      {.names = "topk", .op_class = Total, .derive = top_k},
      {.names = "sort argsort", .op_class = Total},
      {.names = "take take_along_dim scatter scatter_add scatter_reduce index_copy index_fill "
                "masked_scatter",
       .op_class = Checked},
      {.names = "to_dense to_sparse to_sparse_csr to_sparse_csc", .op_class = Checked},
      {.names = "coalesce", .op_class = Checked, .data_decides_if = always},
  };
}

}  // namespace firesteel
