#include "bridge/tensor_guard.h"

#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/autograd/python_variable.h>

#include "bytecode/internals.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

bool is_strided(const c10::TensorImpl& tensor) { return tensor.layout() == c10::kStrided; }

struct Policies : c10::TensorImpl {
  static bool has_own_sizes(const c10::TensorImpl& tensor) {
    return (tensor.*&Policies::matches_policy)(SizesStridesPolicy::CustomStrides);
  }
};

std::string spell(const std::vector<int64_t>& sizes) {
  std::string text;
  for (const int64_t size : sizes)
    text += (text.empty() ? "" : ", ") + (size < 0 ? "ANY" : std::to_string(size));
  return "(" + text + (sizes.size() == 1 ? ",)" : ")");
}

std::string spell_object(PyObject* object) {
  return std::string(text_of(checked(PyObject_Repr(object)).get()));
}

}  // namespace

std::string spell_dtype(int8_t dtype) {
  return spell_object(as_object(torch::getTHPDtype(c10::ScalarType(dtype))));
}

bool is_tensor_class(PyTypeObject* type) {
  return THPVariable_CheckTypeExact(type) ||
         (PyType_IsSubtype(type, as_type(THPVariableClass)) != 0 &&
          find_in_type(type, "__torch_dispatch__"_id) ==
              "torch._C:_disabled_torch_dispatch_impl"_object);
}

bool is_graph_tensor(PyObject* object) {
  if (!is_tensor_class(Py_TYPE(object))) return false;
  const at::Tensor& tensor = THPVariable_Unpack(object);
  constexpr c10::DispatchKeySet kWrappers(
      {c10::DispatchKey::Python, c10::DispatchKey::Functionalize,
       c10::DispatchKey::FuncTorchBatched, c10::DispatchKey::FuncTorchGradWrapper,
       c10::DispatchKey::Batched});
  return tensor.defined() && !tensor.is_nested() && !tensor.is_quantized() && !tensor.is_mkldnn() &&
         !tensor.key_set().has_any(kWrappers);
}

bool is_wrapper_class(PyTypeObject* type) {
  if (PyType_IsSubtype(type, as_type(THPVariableClass)) == 0 ||
      find_in_type(type, "__tensor_flatten__"_id) == nullptr)
    return false;
  PyObject* method = find_in_type(type, "__torch_dispatch__"_id);
  if (Py_TYPE(method) != &PyClassMethod_Type) return false;
  const Ref function = checked(PyObject_GetAttr(method, "__func__"_id));
  return PyFunction_Check(function.get()) && is_users(PyFunction_GET_CODE(function.get()));
}

bool is_wrapper_tensor(PyObject* object) {
  if (!is_wrapper_class(Py_TYPE(object))) return false;
  const c10::TensorImpl& impl = *THPVariable_Unpack(object).unsafeGetTensorImpl();
  // With other policies, to ask for its sizes would run Python.
  return impl.is_python_dispatch() && !impl.key_set().has(c10::DispatchKey::NestedTensor) &&
         !Policies::has_own_sizes(impl);
}

bool is_transformed_tensor(PyObject* object) {
  constexpr c10::DispatchKeySet kKeys(
      {c10::DispatchKey::FuncTorchBatched, c10::DispatchKey::FuncTorchGradWrapper});
  return THPVariable_CheckExact(object) && THPVariable_Unpack(object).key_set().has_any(kKeys);
}

bool requires_grad(PyObject* tensor) { return THPVariable_Unpack(tensor).requires_grad(); }

bool is_leaf(PyObject* tensor) { return THPVariable_Unpack(tensor).is_leaf(); }

bool is_parameter(PyObject* tensor) {
  return find_in_type(Py_TYPE(tensor), "__torch_function__"_id) ==
         "torch._C:_disabled_torch_function_impl"_object;
}

int64_t bytes_of(PyObject* tensor) {
  const c10::TensorImpl& impl = *THPVariable_Unpack(tensor).unsafeGetTensorImpl();
  return is_strided(impl) ? impl.numel() * static_cast<int64_t>(impl.itemsize()) : 0;
}

Ref sizes_of(PyObject* tensor) {
  std::vector<Ref> sizes;
  for (const int64_t size : THPVariable_Unpack(tensor).sizes())
    sizes.push_back(checked(PyLong_FromLongLong(size)));
  return make_tuple(&PyTuple_Type, std::move(sizes));
}

int64_t size_at(PyObject* tensor, int64_t dim) { return THPVariable_Unpack(tensor).sizes()[dim]; }

TensorGuard::TensorGuard(PyObject* tensor, std::optional<DimSet> changing) {
  const c10::TensorImpl& impl = *THPVariable_Unpack(tensor).unsafeGetTensorImpl();
  keys_ = impl.key_set().raw_repr();
  dtype_ = static_cast<int8_t>(impl.dtype().toScalarType());
  layout_ = static_cast<int8_t>(impl.layout());
  device_index_ = impl.device().index();
  requires_grad_ = impl.requires_grad();
  is_weight_ = is_parameter(tensor);
  sizes_ = impl.sizes().vec();
  if (is_strided(impl) && !changing) strides_ = impl.strides().vec();
  for (size_t dim = 0; dim < sizes_.size(); ++dim) {
    if ((changing.value_or(0) & dim_bit(dim)) != 0) sizes_[dim] = -1;
  }
}

bool TensorGuard::matches(PyObject* tensor) const {
  const c10::TensorImpl& impl = *THPVariable_Unpack(tensor).unsafeGetTensorImpl();
  return impl.key_set().raw_repr() == keys_ &&
         static_cast<int8_t>(impl.dtype().toScalarType()) == dtype_ &&
         std::ranges::equal(impl.sizes(), sizes_,
                            [](int64_t a, int64_t b) { return a == b || b < 0; }) &&
         (strides_.empty() ? static_cast<int8_t>(impl.layout()) == layout_
                           : impl.strides() == c10::IntArrayRef(strides_)) &&
         impl.device().index() == device_index_ && impl.requires_grad() == requires_grad_;
}

Facts TensorGuard::facts() const {
  const c10::DispatchKeySet keys(c10::DispatchKeySet::RAW, keys_);
  const c10::Device device(c10::dispatchKeyToDeviceType(c10::toRuntimePerBackendFunctionalityKey(
                               c10::DispatchKey::Dense, keys.highestBackendKey())),
                           device_index_);
  Facts facts = {{".shape", spell(sizes_)},
                 {".dtype", spell_dtype(dtype_)},
                 {".device", "torch.device('" + device.str() + "')"},
                 {".requires_grad", spell_truth(requires_grad_)}};
  if (!strides_.empty()) facts.emplace_back(".stride()", spell(strides_));
  if (const auto layout = c10::Layout(layout_); layout != c10::kStrided)
    facts.emplace_back(".layout", spell_object(as_object(torch::getTHPLayout(layout))));
  if (!keys.has_any(c10::autograd_dispatch_keyset_with_ADInplaceOrView))
    facts.emplace_back(".is_inference()", "True");
  return facts;
}

Facts TensorGuard::facts_of(PyObject* tensor) const {
  TensorGuard other(tensor, strides_.empty() ? std::optional<DimSet>(0) : std::nullopt);
  for (size_t dim = 0; dim < sizes_.size() && other.sizes_.size() == sizes_.size(); ++dim) {
    if (sizes_[dim] < 0) other.sizes_[dim] = -1;
  }
  return other.facts();
}

std::array<std::span<const char>, 5> TensorGuard::memory_read(PyObject* tensor) const {
  const c10::TensorImpl* impl = THPVariable_Unpack(tensor).unsafeGetTensorImpl();
  const auto bytes = [](const void* start, size_t count) {
    return start == nullptr ? std::span<const char>()
                            : std::span(static_cast<const char*>(start), count);
  };
  return {bytes(impl, sizeof *impl),
          bytes(impl->autograd_meta(), sizeof(torch::autograd::AutogradMeta)),
          bytes(this, sizeof *this), bytes(sizes_.data(), 16), bytes(strides_.data(), 16)};
}

}  // namespace firesteel
