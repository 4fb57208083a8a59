// Derivatives of views, copies, joins and indexing.
#include <numeric>

#include "ops/derivation.h"
#include "ops/families.h"

namespace firesteel {
namespace {

int64_t dim_of(const Derivation& d, const Layout& layout, std::string_view name = "dim") {
  return c10::maybe_wrap_dim(d.constant(name).toInt(), layout.rank());
}

// For every op that keeps the elements in their logical order.
bool reshape(Derivation& d) {
  return !d.node.op.schema().overload_name().starts_with("dtype") &&
         d.give(0, [&] { return d.gradient().reshape(d.layout(0).sizes); });
}

bool pass_on(Derivation& d) {
  return d.give(0, [&] { return d.gradient(); });
}

bool convert(Derivation& d) {
  return d.give(0, [&] {
    d.builder.dtype = d.layout(0).dtype;
    return d.gradient().converted();
  });
}

bool swap_dims(Derivation& d) {
  if (d.layout(0).rank() < 2) return pass_on(d);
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

bool strided_slice(Derivation& d) {
  const c10::DimVector sizes = d.layout(0).sizes;
  const auto bound = [&](const char* name, int64_t open) {
    return d.constant(name).toOptional<int64_t>().value_or(open);
  };
  return d.give(0, [&] {
    return d.builder.call_giving("slice_backward",
                                 {d.gradient(), sizes, d.operand(1), bound("start", 0),
                                  bound("end", INT64_MAX), d.operand(4)},
                                 {Layout::contiguous(sizes, d.builder.dtype)})[0];
  });
}

// The results are adjacent elements along one dimension, and their offsets tell where.
bool parts(Derivation& d) {
  const Layout& whole = d.layout(0);
  const c10::IValue step = d.constant("step");
  if (!d.constant("dim").isInt()) return false;
  if (step.isInt() && step.toInt() != 1) return strided_slice(d);
  const int64_t dim = dim_of(d, whole);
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

template <bool Stacks>
bool join(Derivation& d) {
  if (!d.constant("dim").isInt()) return false;
  const int64_t dim = dim_of(d, d.result_layout());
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

bool pad(Derivation& d) {
  const c10::IValue mode = d.constant("mode");
  if (mode.isString() && mode.toStringView() != "constant") return false;
  c10::DimVector widths = d.constant("pad").toDimVector();
  for (int64_t& width : widths) width = -width;
  return d.give(0, [&] { return d.gradient().call("constant_pad_nd", {widths}); });
}

Expr into_zeros(Derivation& d, const char* op, std::vector<Expr> arguments) {
  const Expr zeros = d.builder.zeros(d.layout(0).sizes);
  arguments.insert(arguments.begin(), zeros);
  return d.builder.call_giving(op, arguments, {zeros.layout()})[0];
}

bool embedding(Derivation& d) {
  if (d.constant("sparse").toBool()) return false;
  return d.give(0, [&] {
    const Layout table = Layout::contiguous(d.layout(0).sizes, d.builder.dtype);
    return d.builder.call_giving(
        "embedding_dense_backward",
        {d.gradient(), d.operand(1), table.sizes[0], d.operand(2), d.operand(3)}, {table})[0];
  });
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

bool index(Derivation& d) {
  return d.give(0, [&] { return into_zeros(d, "index_put", {d.operand(1), d.gradient(), true}); });
}

}  // namespace

void add_layout_derivatives(OpTable& table) {
  constexpr auto kRule = &OpInfo::derive;
  table.set(kRule, "view _unsafe_view reshape flatten unflatten ravel squeeze unsqueeze", reshape);
  table.set(kRule, "expand broadcast_to alias clone contiguous", pass_on);
  table.set(kRule, "to _to_copy", convert);
  table.set(kRule, "t mT transpose swapaxes swapdims", swap_dims);
  table.set(kRule, "permute", permute);
  table.set(kRule, "flip tril triu", repeat_op);
  table.set(kRule, "slice narrow select split split_with_sizes chunk unbind", parts);
  table.set(kRule, "cat concat concatenate", join<false>);
  table.set(kRule, "stack", join<true>);
  table.set(kRule, "pad constant_pad_nd", pad);
  table.set(kRule, "embedding", embedding);
  table.set(kRule, "roll", roll);
  table.set(kRule, "topk", top_k);
  table.set(kRule, "gather", gather);
  table.set(kRule, "index_select", index_select);
  table.set(kRule, "index", index);
}

}  // namespace firesteel
