// Ops that describe other layouts of their operand's memory, where they can.
#include "ops/family.h"

namespace firesteel {
namespace {

using enum OpClass;

// Storage offsets are not guarded, and a wider dtype refuses one that it does not divide.
bool widens_elements(const Graph& graph, const Node& node) {
  const c10::IValue dtype = constant_of(node, "dtype");
  return !dtype.isNone() && c10::elementSize(dtype.toScalarType()) >
                                c10::elementSize(graph.layout(node.arguments[0].value()).dtype);
}

// For every op that keeps the elements in their logical order.
bool reshape(Derivation& d) {
  return !d.node.op.schema().overload_name().starts_with("dtype") &&
         d.give(0, [&] { return d.gradient().reshape(d.layout(0).sizes); });
}

// A reshape that has to copy.
bool reshape(GraphBuilder& b, const Node& node) {
  const ValueId result = node.results[0];
  const Expr source = b.operand(node, 0);
  const Layout layout = b.graph.layout(result);
  if (b.graph.storage(result) != result || result == source.value() || !layout.is_contiguous())
    return false;
  b.empty(layout);
  b.rename_last_result(result);
  const ValueId view = b.graph.add_tensor(b.contiguous(source.sizes()), 0, result);
  b.define("view", {b.value(result), source.sizes()}, view);
  b.define("copy_", {b.value(view), source}, view);
  return true;
}

bool swap_dims(Derivation& d) {
  if (d.layout(0).rank() < 2) return pass_gradient_on(d);
  if (d.node.arguments.size() == 1) return d.give(0, [&] { return d.gradient().transposed(); });
  return d.node.arguments[1].constant.isInt() && d.give(0, [&] {
    return d.gradient().call("transpose.int", {d.operand(1), d.operand(2)});
  });
}

bool permute(Derivation& d) {
  const c10::DimVector order = d.constant("dims").toDimVector();
  c10::DimVector inverse(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i)
    inverse[c10::maybe_wrap_dim(order[i], std::ssize(order))] = i;
  return d.give(0, [&] { return d.gradient().call("permute", {inverse}); });
}

// Some overloads read a position out of a tensor.
bool takes_one_tensor(const c10::FunctionSchema& schema) {
  return std::ranges::count_if(schema.arguments(), [](const c10::Argument& argument) {
           return argument.type()->kind() == c10::TypeKind::TensorType;
         }) == 1;
}

bool strided_slice(Derivation& d) {
  const c10::DimVector sizes = d.layout(0).sizes;
  const auto bound = [&](const char* name, int64_t open) {
    return d.constant(name).toOptional<int64_t>().value_or(open);
  };
  return d.give(0, [&] {
    return d.builder.call_giving("slice_backward",
                                 {d.gradient(), sizes, d.operand(1), bound("start", 0),
                                  bound("end", INT64_MAX), d.operand(4)},
                                 {d.layout(0).contiguous()})[0];
  });
}

// The results are adjacent elements along one dimension, and their offsets tell where.
bool parts(Derivation& d) {
  const Layout& whole = d.layout(0);
  const c10::IValue step = d.constant("step");
  if (!d.constant("dim").isInt()) return false;
  if (step.isInt() && step.toInt() != 1) return strided_slice(d);
  const int64_t dim = c10::maybe_wrap_dim(d.constant("dim").toInt(), whole.rank());
  if (whole.strides[dim] == 0) return false;
  for (size_t i = 0; i < d.node.results.size() && d.wants(0); ++i) {
    const Expr g = d.gradient(i);
    const Layout& part = d.result_layout(i);
    if (!g) continue;
    d.add_part(dim, (part.offset - whole.offset) / whole.strides[dim],
               part.rank() < whole.rank() ? g.call("unsqueeze", {dim}) : g);
  }
  return true;
}

}  // namespace

Rows views_rows() {
  return {
      {.names = "view", .op_class = View, .raises_if = widens_elements, .derive = reshape},
      {.names = "reshape flatten", .op_class = View, .derive = reshape, .lower = reshape},
      {.names = "_unsafe_view unflatten ravel squeeze unsqueeze",
       .op_class = View,
       .derive = reshape},
      {.names = "expand broadcast_to alias", .op_class = View, .derive = pass_gradient_on},
      {.names = "t mT transpose swapaxes swapdims", .op_class = View, .derive = swap_dims},
      {.names = "permute", .op_class = View, .derive = permute},
      {.names = "slice select split split_with_sizes chunk unbind",
       .op_class = View,
       .derive = parts},
      {.names = "narrow", .covers = takes_one_tensor, .op_class = View, .derive = parts},
      {.names = "tensor_split", .covers = takes_one_tensor, .op_class = View},
      {.names = "view_as reshape_as expand_as movedim moveaxis numpy_T diagonal unfold detach",
       .op_class = View},
  };
}

}  // namespace firesteel
