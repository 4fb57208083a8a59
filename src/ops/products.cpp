// Matrix products, attention and recurrent layers.
#include "ops/attention.h"
#include "ops/families.h"

namespace firesteel {
namespace {

// A block of scores has to stay in the cache.
constexpr int64_t kMostKeys = 4096;

// In a large product packing is a small share of the work, and torch's BLAS does that well. But it
// is MKL, which leaves AMD's processors half idle.
bool is_for_the_library(const ProductForm& form) {
#if defined(__x86_64__)
  if (__builtin_cpu_is("amd")) return false;
#endif
  return form.m > 1024 && form.n >= 256 && form.k >= 256;
}

const Layout* float_layout(const Graph& graph, ValueId value) {
  if (value == kNoValue) return nullptr;
  const Layout& layout = graph.layout(value);
  return layout.plain && layout.dtype == c10::kFloat && layout.numel() > 0 ? &layout : nullptr;
}

MatrixView matrices_of(const Graph& graph, ValueId value, c10::IntArrayRef batch) {
  c10::DimVector sizes(batch);
  sizes.append({1, 1});
  c10::DimVector strides = broadcast_strides(graph.layout(value), sizes);
  const int64_t column_stride = strides.pop_back_val();
  const int64_t row_stride = strides.pop_back_val();
  return {value, row_stride, column_stride, std::move(strides)};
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
  const Layout* a = float_layout(graph, left);
  const Layout* b = float_layout(graph, right);
  const Layout* out = float_layout(graph, node.results[0]);
  if (a == nullptr || b == nullptr || out == nullptr || a->rank() == 0 || b->rank() < 2)
    return std::nullopt;
  if (a->rank() == 1 && b->rank() > 2) return std::nullopt;
  ProductForm form;
  form.batch.assign(out->sizes.begin(), out->sizes.end() - std::min<int64_t>(2, out->rank()));
  form.m = out->rank() > 1 ? out->sizes[out->rank() - 2] : 1;
  form.n = out->sizes.back();
  form.k = a->sizes.back();
  form.left = matrices_of(graph, left, form.batch);
  form.right = matrices_of(graph, right, form.batch);
  form.out = matrices_of(graph, node.results[0], form.batch);
  if (transposed) std::swap(form.right.row_stride, form.right.column_stride);
  if (bias != nullptr && !bias->is_none()) {
    form.epilogue.bias = bias->value();
    const Layout* row = float_layout(graph, form.epilogue.bias);
    if (row == nullptr || row->rank() != 1 || row->sizes[0] != form.n || !row->dense())
      return std::nullopt;
  }
  fold_batch_into_rows(form);
  if (is_for_the_library(form) || (form.n > 1 && form.out.column_stride != 1)) return std::nullopt;
  return form;
}

std::optional<ProductForm> matmul(const Graph& graph, const Node& node) {
  return describe(graph, node, node.arguments[0].value(), node.arguments[1].value(), false,
                  nullptr);
}

std::optional<ProductForm> linear(const Graph& graph, const Node& node) {
  const auto& arguments = node.arguments;
  return describe(graph, node, arguments[0].value(), arguments[1].value(), true, &arguments[2]);
}

std::optional<ProductForm> addmm(const Graph& graph, const Node& node) {
  for (const char* name : {"alpha", "beta"}) {
    const c10::IValue& factor = find_argument(node, name)->constant;
    if (!factor.isScalar() || !factor.toScalar().equal(1)) return std::nullopt;
  }
  const auto& arguments = node.arguments;
  return describe(graph, node, arguments[1].value(), arguments[2].value(), false, arguments.data());
}

std::optional<AttentionForm> attention_with(const Graph& graph, const Node& node, ValueId out) {
  const auto argument = [&](const char* name) { return find_argument(node, name); };
  const ValueId values[] = {argument("query")->value(), argument("key")->value(),
                            argument("value")->value(), out};
  for (const ValueId value : values) {
    const Layout* layout = float_layout(graph, value);
    if (layout == nullptr || layout->rank() != 4 || layout->strides[3] != 1) return std::nullopt;
  }
  const auto& query = graph.layout(values[0]).sizes;
  const auto& key = graph.layout(values[1]).sizes;
  const auto& value = graph.layout(values[2]).sizes;
  if (key[0] != query[0] || value[0] != query[0] || key[1] != value[1] || query[1] % key[1] != 0 ||
      key[2] != value[2] || key[2] > kMostKeys) {
    return std::nullopt;
  }
  AttentionForm form = {query[0], query[1], query[1] / key[1], query[2],
                        key[2],   query[3], value[3]};
  const c10::DimVector batch = {form.batch, form.heads};
  form.query = matrices_of(graph, values[0], batch);
  form.key = matrices_of(graph, values[1], batch);
  form.value = matrices_of(graph, values[2], batch);
  form.out = matrices_of(graph, values[3], batch);
  form.causal = argument("is_causal")->constant.toBool();
  form.scale = static_cast<float>(attention_scale(graph, node));
  if (const Argument* mask = argument("attn_mask"); !mask->is_none()) {
    if (mask->value() == kNoValue || form.causal) return std::nullopt;
    const Layout& layout = graph.layout(mask->value());
    form.boolean_mask = layout.dtype == c10::kBool;
    if (!layout.plain || !(form.boolean_mask || layout.dtype == c10::kFloat)) return std::nullopt;
    form.mask = matrices_of(graph, mask->value(), batch);
  }
  return form;
}

std::optional<AttentionForm> attention(const Graph& graph, const Node& node) {
  if (find_argument(node, "dropout_p")->constant.toDouble() != 0) return std::nullopt;
  return attention_with(graph, node, node.results[0]);
}

std::optional<AttentionForm> attention_backward(const Graph& graph, const Node& node) {
  std::optional<AttentionForm> form =
      attention_with(graph, node, find_argument(node, "out")->value());
  if (!form) return form;
  const c10::DimVector batch = {form->batch, form->heads};
  const auto view = [&](ValueId value) { return matrices_of(graph, value, batch); };
  form->gradients = std::make_shared<const AttentionForm::Gradients>(AttentionForm::Gradients{
      view(find_argument(node, "gradient")->value()), view(node.results[0]), view(node.results[1]),
      view(node.results[2])});
  return form;
}

}  // namespace

void add_product_ops(OpTable& table) {
  constexpr OpClass kTotal = OpClass::Total;
  table.add("mm bmm matmul", {.op_class = kTotal, .product = matmul});
  table.add("linear", {.op_class = kTotal, .product = linear});
  table.add("addmm", {.op_class = kTotal, .product = addmm});
  table.add("scaled_dot_product_attention", {.op_class = kTotal, .attention = attention});
  table.add("firesteel::attention_backward", {.op_class = kTotal, .attention = attention_backward});
  table.add("baddbmm mv dot outer einsum bilinear lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell",
            {.op_class = kTotal});
  table.add("_sparse_mm _sparse_addmm _sparse_sum smm lstm gru rnn_tanh rnn_relu",
            {.op_class = OpClass::Checked});
}

}  // namespace firesteel
