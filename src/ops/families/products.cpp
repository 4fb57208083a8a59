// Matrix products, and the recurrent layers that are made of them.
#include "ops/family.h"

namespace firesteel {
namespace {

using enum OpClass;

bool product_of(const Layout& left, const Layout& right, Layout& result) {
  if (left.rank() < 2 || right.rank() < 2 || left.sizes.back() != right.sizes[right.rank() - 2])
    return false;
  c10::DimVector sizes(left.sizes.begin(), left.sizes.end() - 2);
  if (!broadcast_into(sizes, c10::IntArrayRef(right.sizes).slice(0, right.rank() - 2)))
    return false;
  sizes.append({left.sizes[left.rank() - 2], right.sizes.back()});
  return contiguous(std::move(sizes), result);
}

// Treats trailing batch dimensions as more rows, where one right matrix serves them all.
void fold_batch_into_rows(ProductForm& form) {
  while (!form.batch.empty()) {
    const auto continues = [&](const MatrixView& view) {
      return form.m == 1 || view.batch_strides.back() == view.row_stride * form.m;
    };
    if (form.batch.back() != 1) {
      if (form.right.batch_strides.back() != 0 || !continues(form.left) || !continues(form.out))
        return;
      if (form.m == 1) {
        form.left.row_stride = form.left.batch_strides.back();
        form.out.row_stride = form.out.batch_strides.back();
      }
    }
    form.m *= form.batch.pop_back_val();
    for (MatrixView* view : {&form.left, &form.right, &form.out}) view->batch_strides.pop_back();
  }
}

std::optional<ProductForm> describe(const Graph& graph, const Node& node, ValueId left,
                                    ValueId right, bool transposed, const Argument* bias) {
  const Layout& out = graph.layout(node.results[0]);
  const auto suits = [&](ValueId value) {
    return suits_form(graph, value, out.device) && graph.layout(value).dtype == out.dtype;
  };
  if (!suits(left) || !suits(right)) return std::nullopt;
  const Layout &a = graph.layout(left), &b = graph.layout(right);
  if (a.rank() == 0 || b.rank() < 2 || (a.rank() == 1 && b.rank() > 2)) return std::nullopt;
  ProductForm form;
  form.batch.assign(out.sizes.begin(), out.sizes.end() - std::min<int64_t>(2, out.rank()));
  form.m = out.rank() > 1 ? out.sizes[out.rank() - 2] : 1;
  form.n = out.sizes.back();
  form.k = a.sizes.back();
  form.left = MatrixView::of(graph, left, form.batch);
  form.right = MatrixView::of(graph, right, form.batch);
  form.out = MatrixView::of(graph, node.results[0], form.batch);
  if (transposed) std::swap(form.right.row_stride, form.right.column_stride);
  const c10::ScalarType sums = at::toOpMathType(out.dtype);
  if (bias != nullptr && !bias->is_none()) {
    if (!suits(bias->value())) return std::nullopt;
    const Term product = form.epilogue.result(sums);
    const Term added = form.epilogue.cast(Term::of_value(graph, bias->value()), sums);
    form.epilogue.add({Primitive::Add, sums, {product, added}});
  }
  form.epilogue.cast(form.epilogue.result(sums), out.dtype);
  fold_batch_into_rows(form);
  return form;
}

Expr as_matrix(const Expr& x) {
  const Layout layout = x.layout();
  return x.reshape({layout.numel() / layout.sizes.back(), layout.sizes.back()});
}

// Eager's backward dispatches its products, so autocast narrows them.
Expr product(const Derivation& d, const Expr& a, const Expr& b) {
  if (!d.autocast || d.builder.dtype == c10::kDouble) return a.call("matmul", {b});
  const Expr left = a.converted(*d.autocast), right = b.converted(*d.autocast);
  return d.builder.call("matmul", {left, right}, *d.autocast).converted();
}

// a @ b, in the memory order of `like`, so that a parameter can take it with no copy.
Expr product_like(const Derivation& d, const Layout& like, const Expr& a, const Expr& b) {
  const bool by_columns = like.rank() == 2 && like.strides[0] == 1 &&
                          like.strides[1] == like.sizes[0] && like.sizes[0] > 1;
  return by_columns ? product(d, b.transposed(), a.transposed()).transposed() : product(d, a, b);
}

bool product_at(Derivation& d, size_t left, size_t right) {
  if (d.layout(left).rank() < 2 || d.layout(right).rank() < 2) return false;
  d.give(right, [&] {
    if (d.layout(right).rank() > 2) return product(d, d.operand(left).transposed(), d.gradient());
    return product_like(d, d.layout(right), as_matrix(d.operand(left)).transposed(),
                        as_matrix(d.gradient()));
  });
  return d.give(left, [&] {
    const Expr g = d.gradient(), other = d.operand(right).transposed();
    return g.layout().rank() > 2 ? product(d, g, other) : product_like(d, d.layout(left), g, other);
  });
}

bool matmul(const Graph& graph, const Node& node, Layout& result) {
  const Layout &left = *graph.layout(node.arguments[0]), &right = *graph.layout(node.arguments[1]);
  return (name_of(node) != "bmm" || left.sizes[0] == right.sizes[0]) &&
         product_of(left, right, result);
}

std::optional<ProductForm> matmul(const Graph& graph, const Node& node) {
  return describe(graph, node, node.arguments[0].value(), node.arguments[1].value(), false,
                  nullptr);
}

bool matmul(Derivation& d) { return product_at(d, 0, 1); }

bool is_unscaled(const Node& node) {
  return std::ranges::all_of(std::array{"alpha", "beta"}, [&](const char* name) {
    const c10::IValue factor = constant_of(node, name);
    return factor.isScalar() && factor.toScalar().equal(1);
  });
}

bool addmm(const Graph& graph, const Node& node, Layout& result) {
  return product_of(*graph.layout(node.arguments[1]), *graph.layout(node.arguments[2]), result) &&
         broadcasts_to(graph.layout(node.arguments[0]), result.sizes);
}

std::optional<ProductForm> addmm(const Graph& graph, const Node& node) {
  if (!is_unscaled(node)) return std::nullopt;
  const auto& arguments = node.arguments;
  return describe(graph, node, arguments[1].value(), arguments[2].value(), false, arguments.data());
}

bool addmm(Derivation& d) {
  if (!is_unscaled(d.node)) return false;
  d.give(0, [&] { return d.gradient(); });
  return product_at(d, 1, 2);
}

bool linear(const Graph& graph, const Node& node, Layout& result) {
  const Layout &input = *graph.layout(node.arguments[0]),
               &weight = *graph.layout(node.arguments[1]);
  if (weight.rank() != 2 || input.rank() == 0 || input.sizes.back() != weight.sizes[1])
    return false;
  c10::DimVector sizes = input.sizes;
  sizes.back() = weight.sizes[0];
  return broadcasts_to(graph.layout(node.arguments[2]), sizes) && contiguous(sizes, result);
}

std::optional<ProductForm> linear(const Graph& graph, const Node& node) {
  const auto& arguments = node.arguments;
  return describe(graph, node, arguments[0].value(), arguments[1].value(), true, &arguments[2]);
}

bool linear(Derivation& d) {
  if (d.layout(1).rank() != 2) return false;
  d.give(2, [&] { return d.gradient(); });
  d.give(1, [&] {
    // Eager multiplies by the transposed weight, and follows the order of that.
    const Expr g = as_matrix(d.gradient()), input = as_matrix(d.operand(0));
    const bool by_rows = d.layout(1).is_contiguous();
    return by_rows ? product(d, g.transposed(), input)
                   : product(d, input.transposed(), g).transposed();
  });
  return d.give(0, [&] {
    const Expr g = d.layout(0).rank() > 1 ? d.gradient() : as_matrix(d.gradient());
    return product_like(d, d.layout(0), g, d.viewed_operand(1));
  });
}

std::optional<ProductForm> four_bit_product(const Graph& graph, const Node& node) {
  const Layout& out = graph.layout(node.results[0]);
  bool suits = true;
  node.for_each_operand([&](ValueId value) {
    suits &= suits_form(graph, value, out.device) && graph.layout(value).is_contiguous();
  });
  if (!suits) return std::nullopt;
  ProductForm form = {.m = out.sizes[0],
                      .n = out.sizes[1],
                      .k = graph.layout(node.arguments[0])->sizes[1],
                      .left = MatrixView::of(graph, node.arguments[0].value(), {}),
                      .right = {node.arguments[1].value(), c10::kUInt4},
                      .out = MatrixView::of(graph, node.results[0], {}),
                      .scales = node.arguments[3].value(),
                      .group = node.arguments[2].constant.toInt()};
  form.epilogue.cast(form.epilogue.result(at::toOpMathType(out.dtype)), out.dtype);
  return form;
}

}  // namespace

Rows products_rows() {
  return {
      {.names = "mm bmm matmul",
       .op_class = Total,
       .layout = matmul,
       .derive = matmul,
       .product = matmul},
      {.names = "addmm", .op_class = Total, .layout = addmm, .derive = addmm, .product = addmm},
      {.names = "linear", .op_class = Total, .layout = linear, .derive = linear, .product = linear},
      {.names = "_weight_int4pack_mm_for_cpu", .op_class = Total, .product = four_bit_product},
      {.names = "outer einsum", .op_class = Total, .is_seen_through = true},
      {.names = "baddbmm mv dot bilinear lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell",
       .op_class = Total},
      {.names = "gru rnn_tanh rnn_relu", .op_class = Checked, .is_always_opened = true},
      {.names = "_sparse_mm _sparse_addmm _sparse_sum smm lstm", .op_class = Checked},
  };
}

}  // namespace firesteel
