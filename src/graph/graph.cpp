#include "graph/graph.h"

#include <c10/core/Contiguity.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include <stdexcept>

namespace firesteel {

Layout Layout::of(const at::Tensor& tensor) {
  Layout layout;
  layout.sizes.assign(tensor.sizes().begin(), tensor.sizes().end());
  layout.dtype = tensor.scalar_type();
  layout.device = tensor.device();
  if (tensor.layout() == c10::kStrided) {
    layout.strides.assign(tensor.strides().begin(), tensor.strides().end());
    layout.offset = tensor.storage_offset();
    layout.plain = tensor.is_cpu() && tensor.has_storage() && !tensor.is_conj() &&
                   !tensor.is_neg() && !tensor.is_quantized() && !tensor._is_zerotensor();
  }
  return layout;
}

Layout Layout::contiguous(c10::IntArrayRef sizes, c10::ScalarType dtype) {
  return {c10::DimVector(sizes), c10::contiguous_strides(sizes), 0, dtype, true};
}

int64_t Layout::numel() const { return c10::multiply_integers(sizes); }

int64_t Layout::item_bytes() const { return static_cast<int64_t>(c10::elementSize(dtype)); }

bool Layout::dense() const {
  return strides.size() == sizes.size() &&
         c10::_compute_non_overlapping_and_dense<int64_t>(sizes, strides);
}

bool Layout::is_contiguous() const {
  return strides.size() == sizes.size() && matches(sizes, c10::contiguous_strides(sizes));
}

bool Layout::matches(c10::IntArrayRef other_sizes, c10::IntArrayRef other_strides) const {
  if (other_sizes != c10::IntArrayRef(sizes)) return false;
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    if (other_strides[dim] != strides[dim] && sizes[dim] > 1) return numel() == 0;
  }
  return true;
}

void Graph::append(Node node) {
  for (const ValueId result : node.results) {
    bool is_new = result != kNoValue;
    node.for_each_operand([&](ValueId operand) { is_new &= operand != result; });
    if (is_new) values[result].producer = static_cast<int32_t>(nodes.size());
  }
  nodes.push_back(std::move(node));
}

ValueId Graph::add_tensor(Layout layout, int32_t producer, ValueId storage) {
  const auto id = static_cast<ValueId>(values.size());
  values.push_back({std::move(layout), false, producer, storage == kNoValue ? id : storage});
  values.back().site = site;
  return id;
}

ValueId Graph::add_input(Layout layout, ValueId storage) {
  return inputs.emplace_back(add_tensor(std::move(layout), -1, storage));
}

ValueId Graph::add_number_input(c10::ScalarType dtype) {
  const ValueId id = add_input({.dtype = dtype});
  values[id].is_number = true;
  return id;
}

void verify(const Graph& graph) {
  std::vector<bool> defined(graph.values.size());
  const auto require_defined = [&](ValueId value) {
    if (value < 0 || value >= std::ssize(defined) || !defined[value]) {
      throw std::logic_error("[verify] %" + std::to_string(value) +
                             " is used before it is defined");
    }
  };
  for (const ValueId input : graph.inputs) defined.at(input) = true;
  for (const auto& [value, constant] : graph.constants) defined.at(value) = true;
  for (int32_t index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (node.arguments.size() != node.op.schema().arguments().size()) {
      throw std::logic_error("[verify] wrong number of arguments for " + node.op.schema().name());
    }
    node.for_each_operand(require_defined);
    for (const ValueId result : node.results) {
      if (result == kNoValue) continue;
      if (graph.values.at(result).producer == index) defined[result] = true;
      require_defined(result);
      require_defined(graph.values[result].storage);
    }
  }
  for (const ValueId output : graph.outputs) require_defined(output);
}

}  // namespace firesteel
