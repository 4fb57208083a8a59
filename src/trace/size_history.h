// Which sizes of which tensors are taken to change. This header needs none of torch's.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "bridge/dim_set.h"
#include "python/ref.h"
#include "trace/options.h"

namespace firesteel {

// What the recordings at one junction saw of tensors, by the route to each.
class SizeHistory {
 public:
  // Empty while the tensor's layout is taken to be fixed. With no dimension, its strides change.
  std::optional<DimSet> changing_dims(uint64_t route, PyObject* tensor, Dynamic dynamic);

 private:
  struct Seen {
    std::vector<int64_t> sizes, strides;
    std::optional<DimSet> changing;
  };
  std::unordered_map<uint64_t, Seen> seen_;
};

// Holds for as long as the tensor lives.
void mark_dynamic(PyObject* tensor, size_t dim);

// Whether a graph can take the tensor in other sizes.
bool can_change_size(PyObject* tensor);

}  // namespace firesteel
