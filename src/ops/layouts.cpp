// Ops that view, copy, join or pick elements without computing on them.
#include "ops/families.h"
#include "ops/form_builder.h"

namespace firesteel {
namespace {

template <size_t Source>
bool copy(FormBuilder& b) {
  const Layout* source = b.layout(Source);
  // Only a reshape that keeps the sizes is an elementwise copy.
  if (Source == 0 && (source == nullptr || source->sizes != b.result().sizes)) return false;
  if (source != nullptr && source->rank() > b.result().rank()) return false;
  b.emit(kernels::StepKind::Copy, b.operand(Source));
  return b.gives_floats() && b.argument("pin_memory") == nullptr;
}

// Storage offsets are not guarded, and a wider dtype refuses one that it does not divide.
bool widens_elements(const Graph& graph, const Node& node) {
  const c10::IValue dtype = constant_of(node, "dtype");
  return !dtype.isNone() && c10::elementSize(dtype.toScalarType()) >
                                c10::elementSize(graph.layout(node.arguments[0].value()).dtype);
}

}  // namespace

void add_layout_ops(OpTable& table) {
  table.add(
      "view _unsafe_view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze t "
      "transpose swapaxes swapdims permute movedim moveaxis numpy_T mT expand expand_as "
      "broadcast_to slice select narrow diagonal unfold split split_with_sizes chunk unbind "
      "tensor_split alias detach",
      {.op_class = OpClass::View});
  table.set(&OpInfo::raises_if, "view", widens_elements);
  table.add("contiguous to type_as", {.op_class = OpClass::View, .fuse = copy<0>});
  table.add("dropout feature_dropout alpha_dropout", {.op_class = OpClass::View});
  table.add("clone _to_copy", {.op_class = OpClass::Total, .fuse = copy<0>});
  table.add("copy", {.op_class = OpClass::Total, .fuse = copy<1>});
  table.add(
      "cat concat concatenate stack hstack vstack repeat tile flip roll tril triu pad "
      "constant_pad_nd broadcast_tensors meshgrid pixel_shuffle pixel_unshuffle im2col "
      "upsample_nearest1d upsample_nearest2d upsample_bilinear2d upsample_bicubic2d "
      "slice_backward",
      {.op_class = OpClass::Total});
  table.add(
      "embedding index_select gather take take_along_dim scatter scatter_add scatter_reduce "
      "index_add index_copy index_fill index_put masked_scatter index to_dense to_sparse "
      "to_sparse_csr to_sparse_csc coalesce embedding_dense_backward",
      {.op_class = OpClass::Checked});
}

}  // namespace firesteel
