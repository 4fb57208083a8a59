// Guards on tensors. This header needs none of torch's.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "bridge/dim_set.h"
#include "bridge/facts.h"
#include "python/ref.h"

namespace firesteel {

// Tensor, or a subclass that has no `__torch_dispatch__`.
bool is_tensor_class(PyTypeObject* type);
// An instance of those, of a kind that graphs can hold.
bool is_graph_tensor(PyObject* object);
// A subclass that stands for the tensors in its attributes, by a `__torch_dispatch__` that is not
// torch's own. No graph holds an instance, but it has a layout like any tensor.
bool is_wrapper_class(PyTypeObject* type);
bool is_wrapper_tensor(PyObject* object);
// What a transform of torch.func has made of a tensor.
bool is_transformed_tensor(PyObject* object);

bool requires_grad(PyObject* tensor);

bool is_leaf(PyObject* tensor);
bool is_parameter(PyObject* tensor);
// Of its elements.
int64_t bytes_of(PyObject* tensor);

// As a tuple, with no torch function mode asked.
Ref sizes_of(PyObject* tensor);
int64_t size_at(PyObject* tensor, int64_t dim);

// Everything about a tensor that decides what ops on it do, but not its data or its address.
class TensorGuard {
 public:
  // With `changing`, it leaves open those sizes and all strides.
  TensorGuard(PyObject* tensor, std::optional<DimSet> changing);
  [[nodiscard]] bool matches(PyObject* tensor) const;
  [[nodiscard]] std::array<std::span<const char>, 5> memory_read(PyObject* tensor) const;
  [[nodiscard]] Facts facts() const;  // The questions follow the tensor's name.
  // The same of another tensor, with the same sizes left open.
  [[nodiscard]] Facts facts_of(PyObject* tensor) const;
  [[nodiscard]] const std::vector<int64_t>& sizes() const { return sizes_; }
  [[nodiscard]] bool is_weight() const { return is_weight_; }

 private:
  uint64_t keys_;
  int8_t dtype_;
  int8_t layout_;  // The compressed layouts share their keys.
  int8_t device_index_;
  bool requires_grad_;
  bool is_weight_;
  std::vector<int64_t> sizes_, strides_;  // A size of -1 is open.
};

}  // namespace firesteel
