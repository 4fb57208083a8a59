#include "trace/size_history.h"

#include <torch/csrc/autograd/python_variable.h>

#include "bridge/tensor_guard.h"
#include "trace/snapshot.h"

namespace firesteel {
namespace {

struct Mark {
  c10::weak_intrusive_ptr<c10::TensorImpl> tensor;  // Keeps the address from being used again.
  DimSet dims = 0;
};

auto& marks() {
  static auto& table = *new std::unordered_map<const c10::TensorImpl*, Mark>();
  return table;
}

}  // namespace

void mark_dynamic(PyObject* tensor, size_t dim) {
  static size_t sweep_at = 64;
  if (marks().size() >= sweep_at) {
    std::erase_if(marks(), [](const auto& entry) { return entry.second.tensor.expired(); });
    sweep_at = 2 * marks().size() + 64;
  }
  const auto impl = c10::intrusive_ptr<c10::TensorImpl>::reclaim_copy(
      THPVariable_Unpack(tensor).unsafeGetTensorImpl());
  marks()
      .try_emplace(impl.get(), Mark{c10::weak_intrusive_ptr<c10::TensorImpl>(impl)})
      .first->second.dims |= dim_bit(dim);
}

bool can_change_size(PyObject* tensor) {
  return THPVariable_Unpack(tensor).layout() == c10::kStrided &&
         THPVariable_Unpack(tensor).dim() > 0;
}

std::optional<DimSet> SizeHistory::changing_dims(uint64_t route, PyObject* object,
                                                 Dynamic dynamic) {
  if (dynamic == Dynamic::Never || !can_change_size(object)) return std::nullopt;
  if (dynamic == Dynamic::Always && !is_parameter(object)) return kAllDims;
  const at::Tensor& tensor = THPVariable_Unpack(object);
  const auto [entry, is_new] = seen_.try_emplace(combine_hashes(route, tensor.dim()));
  Seen& seen = entry->second;
  if (is_new) seen = {tensor.sizes().vec(), tensor.strides().vec()};
  const auto mark = marks().find(tensor.unsafeGetTensorImpl());
  DimSet dims = mark == marks().end() ? 0 : mark->second.dims;
  for (size_t dim = 0; dim < std::min(seen.sizes.size(), tensor.sizes().size()); ++dim)
    dims |= seen.sizes[dim] == tensor.sizes()[dim] ? 0 : dim_bit(dim);
  if (dims != 0 || tensor.strides() != c10::IntArrayRef(seen.strides))
    seen.changing = seen.changing.value_or(0) | dims;
  return seen.changing;
}

}  // namespace firesteel
