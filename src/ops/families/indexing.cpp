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
       .lower = index_select},
      {.names = "index", .op_class = Checked, .data_decides_if = has_mask, .derive = index},
      {.names = "topk", .op_class = Total, .derive = top_k},
      {.names = "sort argsort", .op_class = Total},
      {.names = "take take_along_dim scatter scatter_add scatter_reduce index_add index_copy "
                "index_fill index_put masked_scatter embedding_dense_backward",
       .op_class = Checked},
      {.names = "to_dense to_sparse to_sparse_csr to_sparse_csc", .op_class = Checked},
      {.names = "coalesce", .op_class = Checked, .data_decides_if = always},
  };
}

}  // namespace firesteel
