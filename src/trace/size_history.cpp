#include "trace/size_history.h"

#include <torch/csrc/autograd/python_variable.h>

#include "bridge/tensor_guard.h"
#include "bytecode/internals.h"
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

// `torch._dynamo.mark_dynamic` and `maybe_mark_dynamic` leave sets among the tensor's attributes.
DimSet dims_marked_for_dynamo(PyObject* tensor) {
  DimSet dims = 0;
  if (!has_instance_dict(tensor)) return dims;
  const Ref attributes = checked(PyObject_GenericGetDict(tensor, nullptr));
  const int64_t rank = THPVariable_Unpack(tensor).dim();
  for (PyObject* name : {"_dynamo_dynamic_indices"_id, "_dynamo_weak_dynamic_indices"_id}) {
    PyObject* marked = PyDict_GetItem(attributes.get(), name);
    for (int64_t dim = -rank; marked != nullptr && PyAnySet_CheckExact(marked) && dim < rank;
         ++dim) {
      if (PySet_Contains(marked, checked(PyLong_FromLongLong(dim)).get()) == 1)
        dims |= dim_bit((dim + rank) % rank);
    }
  }
  return dims;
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
  dims |= dims_marked_for_dynamo(object);
  for (size_t dim = 0; dim < std::min(seen.sizes.size(), tensor.sizes().size()); ++dim)
    dims |= seen.sizes[dim] == tensor.sizes()[dim] ? 0 : dim_bit(dim);
  if (dims != 0 || tensor.strides() != c10::IntArrayRef(seen.strides))
    seen.changing = seen.changing.value_or(0) | dims;
  return seen.changing;
}

}  // namespace firesteel
