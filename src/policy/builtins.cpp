// The kinds of callables that are written in C. Whatever is not here is residual.
#include <unordered_map>
#include <unordered_set>

#include "bytecode/internals.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

using enum CallKind;

// Everything that these modules and classes define has the kind, unless a row below names it.
constexpr std::pair<CallKind, std::string_view> kOwners[] = {
    {TensorOp,
     "torch._C:_VariableFunctionsClass torch._C:TensorBase torch._C:_nn torch._C:_fft "
     "torch._C:_linalg torch._C:_special torch._C:_sparse"},
    {Pure,
     "math cmath _operator builtins:str builtins:bytes builtins:int builtins:bool builtins:float "
     "builtins:complex builtins:tuple builtins:frozenset builtins:range builtins:slice re:Pattern "
     "re:Match types:CodeType types:UnionType types:GenericAlias torch:Size torch:dtype "
     "torch:device torch:layout torch:finfo torch:iinfo _collections_abc:dict_keys"},
    {Direct,
     "builtins:list builtins:dict builtins:set collections:OrderedDict collections:defaultdict "
     "collections:deque builtins:BaseException contextvars:ContextVar "
     "_thread:RLock _thread:LockType"},
};

struct Row {
  CallKind kind;
  std::string_view prefix;
  std::string_view names;
};

constexpr Row kRows[] = {
    {Pure, "builtins:",
     "abs all any ascii bin bool bytes chr complex divmod float format frozenset hash hex int len "
     "max min oct ord pow range repr round set slice sorted str sum"},
    {Pure, "builtins:list.",
     "__contains__ __eq__ __ne__ __lt__ __le__ __gt__ __ge__ __repr__ count index"},
    {Pure, "builtins:dict.", "__eq__ __ne__ __or__ __ror__ __repr__"},
    {Pure, "builtins:set.",
     "__and__ __or__ __sub__ __xor__ __rand__ __ror__ __rsub__ __rxor__ __eq__ __ne__ __lt__ "
     "__le__ "
     "__gt__ __ge__ __repr__ copy difference intersection isdisjoint issubset issuperset "
     "symmetric_difference union"},
    {Pure, "builtins:type.", "__or__ __ror__ __repr__"},
    {Pure, "sys:", "intern getfilesystemencoding"},
    {Pure, "torch:", "Size device finfo iinfo promote_types can_cast"},
    {Pure, "torch._C:",
     "_log_api_usage_once _is_autocast_available _nn._parse_to "
     "_cuda_getDeviceCount _cuda_getCompiledVersion _xpu_getDeviceCount _mps_is_available "
     "_accelerator_getAccelerator _get_cpu_capability _is_flash_attention_available"},
    {Residual, "_operator:", "setitem delitem iconcat call"},
    {Direct, "torch:device.", "__enter__ __exit__"},

    {StateQuery, "sys:", "getrecursionlimit"},
    {StateQuery, "abc:", "get_cache_token"},
    {StateQuery, "os:", "getpid cpu_count"},
    {StateQuery, "_thread:", "get_ident"},
    {StateQuery, "torch:",
     "get_default_dtype get_num_threads is_inference_mode_enabled is_autocast_enabled "
     "get_autocast_dtype is_autocast_cache_enabled is_anomaly_enabled"},
    {StateQuery, "torch._C:",
     "_get_tracing_state _is_tracing _get_default_device _is_any_autocast_enabled "
     "_get_privateuse1_backend_name "
     "_get_deterministic_algorithms _get_deterministic_algorithms_warn_only _get_cudnn_enabled "
     "_get_cudnn_benchmark _get_cudnn_deterministic _get_cudnn_allow_tf32 _get_cublas_allow_tf32 "
     "_get_mkldnn_enabled _get_float32_matmul_precision _get_flash_sdp_enabled "
     "_get_math_sdp_enabled _get_mem_efficient_sdp_enabled _is_torch_function_enabled "
     "_is_torch_function_mode_enabled _len_torch_function_stack _len_torch_dispatch_stack "
     "_are_functorch_transforms_active _is_fwd_grad_enabled _cuda_isCurrentStreamCapturing "
     "_autograd._profiler_enabled _functorch.peek_interpreter_stack "
     "_distributed_c10d.ProcessGroup.rank _distributed_c10d.ProcessGroup.size"},
    {Direct, "torch:",
     "set_autocast_enabled set_autocast_dtype set_autocast_cache_enabled clear_autocast_cache "
     "autocast_increment_nesting autocast_decrement_nesting"},
    {Direct, "torch._C:",
     "_InferenceMode _InferenceMode.__enter__ _InferenceMode.__exit__ ScriptFunction.__call__ "
     "ScriptMethod.__call__ _group_tensors_by_device_and_dtype _accelerator_getDeviceIndex "
     "_accelerator_getStream Stream.is_capturing"},
    {OfTransform, "torch._C._functorch:",
     "_add_batch_dim _remove_batch_dim _vmap_increment_nesting _vmap_decrement_nesting "
     "_grad_increment_nesting _grad_decrement_nesting _jvp_increment_nesting "
     "_jvp_decrement_nesting _wrap_for_grad _unwrap_for_grad is_batchedtensor "
     "is_functorch_wrapped_tensor get_inplace_requires_grad_allowed "
     "set_inplace_requires_grad_allowed"},
    {OfTransform, "torch._C:",
     "_enter_dual_level _exit_dual_level _set_fwd_grad_enabled "
     "_autograd._saved_tensors_hooks_disable _autograd._saved_tensors_hooks_enable "
     "_autograd._saved_tensors_hooks_get_disabled_error_message "
     "_dynamo.compiled_autograd.set_autograd_compiler"},
    {Direct, "collections:", "deque"},
    {Direct, "_weakref:", "ref"},

    {LayoutQuery, "torch._C:TensorBase.",
     "__len__ shape size stride dim ndim ndimension numel nelement dtype device layout itemsize "
     "nbytes element_size requires_grad get_device is_contiguous is_floating_point is_complex "
     "is_signed is_conj is_neg is_inference is_same_size is_cpu is_cuda is_meta is_mps is_xpu "
     "is_xla is_mtia is_ipu is_maia is_vulkan is_mkldnn is_nested is_quantized is_sparse "
     "is_sparse_csr"},
    {LayoutQuery, "torch:",
     "numel is_floating_point is_complex is_conj is_neg is_inference is_same_size result_type"},
    {TensorQuery, "torch._C:TensorBase.",
     "data grad _grad grad_fn is_leaf retains_grad _base _version _is_view storage_offset "
     "data_ptr"},
    // These run Python, or hand memory to code that we do not see.
    {Residual, "torch._C:TensorBase.",
     "apply_ map_ map2_ numpy untyped_storage as_subclass _make_subclass _make_wrapper_subclass "
     "record_stream pin_memory _backward_hooks _post_accumulate_grad_hooks"},
    {Residual, "torch:", "from_numpy frombuffer _from_blob"},

    {ReadsFrames, "builtins:", "locals vars dir eval exec breakpoint"},
    {ReadsFrames, "sys:", "_getframe _current_frames"},
};

// Pairs of a prefix and names.
constexpr std::pair<std::string_view, std::string_view> kReadersOfWholeContainers[] = {
    {"builtins:", "all any dict frozenset list max min set sorted str.join sum tuple"},
    {"builtins:list.",
     "__add__ __contains__ __mul__ __rmul__ __setitem__ copy count index remove sort"},
    {"builtins:tuple.", "__add__ __contains__ __mul__ __rmul__ count index"},
    {"builtins:dict.", "__or__ copy"},
    {"collections:OrderedDict.", "__init__ copy"},
};

// Besides operators. Other methods of NumPy's scalars write files, or call what they are given.
constexpr std::string_view kPureMethodsOfNumpy =
    "__complex__ __format__ __round__ __trunc__ __floor__ __ceil__ as_integer_ratio astype "
    "bit_count clip conj conjugate is_integer item max mean min round sum tolist all any";

struct Tables {
  std::unordered_map<PyObject*, CallKind> by_owner, by_callable;
  std::unordered_set<PyObject*> value_types, readers_of_whole_containers;
};

const Tables& tables() {
  static const Tables* built = nullptr;
  if (built != nullptr) return *built;
  Tables made;
  for (const auto& [kind, owners] : kOwners) {
    for_each_word(owners, [&, kind = kind](std::string_view path) {
      made.by_owner[find_object(path)] = kind;
    });
  }
  for (const Row& row : kRows) {
    for_each_word(row.names, [&](std::string_view name) {
      PyObject* found = find_optional_object(std::string(row.prefix) + std::string(name));
      if (found != nullptr && PyInstanceMethod_Check(found))
        found = PyInstanceMethod_GET_FUNCTION(found);
      if (found != nullptr) made.by_callable[found] = row.kind;
    });
  }
  for (const auto& [prefix, names] : kReadersOfWholeContainers) {
    for_each_word(names, [&, prefix = prefix](std::string_view name) {
      made.readers_of_whole_containers.insert(find_object(std::string(prefix) + std::string(name)));
    });
  }
  for_each_word(
      "builtins:int builtins:float builtins:complex builtins:str builtins:bytes builtins:bool "
      "builtins:range types:NoneType types:EllipsisType types:NotImplementedType types:CodeType "
      "re:Pattern re:Match torch:dtype torch:device torch:layout torch:memory_format torch:qscheme "
      "torch:finfo torch:iinfo",
      [&](std::string_view path) { made.value_types.insert(find_object(path)); });
  built = new Tables(std::move(made));
  return *built;
}

bool is_function(PyObject* object) {
  return PyFunction_Check(object) ||
         std::string_view(Py_TYPE(object)->tp_name).ends_with("cython_function_or_method");
}

}  // namespace

// NumPy is known by name, because it need not be installed.
bool is_numpy_scalar(PyTypeObject* type) {
  if (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) != 0) return false;
  for (; type != nullptr; type = type->tp_base) {
    const std::string_view name = type->tp_name;
    if (name == "numpy.number" || name == "numpy.bool" || name == "numpy.bool_") return true;
  }
  return false;
}

bool can_be_overridden(PyObject* builtin) {
  const auto row = tables().by_owner.find(owner_of(builtin));
  return row != tables().by_owner.end()
             ? row->second == TensorOp && kind_of_builtin(builtin) != Residual &&
                   kind_of_builtin(builtin) != StateQuery && kind_of_builtin(builtin) != Direct
             : builtin == "torch:device"_object || builtin == "torch._C:_set_grad_enabled"_object;
}

bool reads_whole_containers(PyObject* builtin) {
  return tables().readers_of_whole_containers.contains(builtin);
}

std::vector<PyObject*> pure_builtins() {
  std::vector<PyObject*> found;
  for (const auto& [callable, kind] : tables().by_callable) found.push_back(callable);
  for (const auto& [owner, kind] : tables().by_owner) {
    PyObject* members = PyType_Check(owner) ? dict_of_type(as_type(owner))
                        : kind == Pure      ? PyModule_GetDict(owner)
                                            : nullptr;
    PyObject* member = nullptr;
    for (Py_ssize_t position = 0;
         members != nullptr && PyDict_Next(members, &position, nullptr, &member) != 0;)
      found.push_back(member);
  }
  std::erase_if(found, [](PyObject* each) {
    return PyCallable_Check(each) == 0 || kind_of_builtin(each) != Pure;
  });
  return found;
}

PyObject* owner_of(PyObject* builtin) {
  if (PyCFunction_Check(builtin)) return reinterpret_cast<PyCFunctionObject*>(builtin)->m_self;
  const PyTypeObject* type = Py_TYPE(builtin);
  const bool is_descriptor = type == &PyMethodDescr_Type || type == &PyWrapperDescr_Type ||
                             type == &PyClassMethodDescr_Type || type == &PyGetSetDescr_Type ||
                             type == &PyMemberDescr_Type;
  return is_descriptor ? as_object(PyDescr_TYPE(builtin)) : nullptr;
}

CallKind kind_of_builtin(PyObject* callable) {
  const Tables& known = tables();
  if (const auto row = known.by_callable.find(callable); row != known.by_callable.end())
    return row->second;
  PyObject* owner = owner_of(callable);
  if (const auto row = known.by_owner.find(owner); row != known.by_owner.end()) return row->second;
  if (owner != nullptr && PyType_Check(owner) &&
      (is_numpy_scalar(as_type(owner)) ||
       std::string_view(as_type(owner)->tp_name) == "numpy.generic")) {
    const bool is_method = Py_TYPE(callable) == &PyMethodDescr_Type;
    return is_method && !is_one_of(text_of(PyDescr_NAME(callable)), kPureMethodsOfNumpy) ? Residual
                                                                                         : Pure;
  }
  if (PyType_Check(callable)) {
    if (is_numpy_scalar(as_type(callable))) return Pure;
    if (PyExceptionClass_Check(callable)) return Direct;
  }
  return Residual;
}

bool is_one_of(std::string_view name, std::string_view names) {
  bool found = false;
  for_each_word(names, [&](std::string_view word) { found |= word == name; });
  return found;
}

bool may_do_nothing(PyObject* tensor_op) {
  const std::string name = name_of(tensor_op);
  return is_one_of(
      std::string_view(name).substr(name.rfind('.') + 1),
      "contiguous to cpu cuda type type_as __getitem__ __setitem__ as_tensor asarray real");
}

bool is_value_type(PyTypeObject* type) {
  return tables().value_types.contains(as_object(type)) || is_numpy_scalar(type);
}

std::string full_name_of(PyObject* callable) {
  const Ref module = Ref::steal(is_function(callable) || PyCFunction_Check(callable)
                                    ? PyObject_GetAttr(callable, "__module__"_id)
                                    : nullptr);
  PyErr_Clear();
  const bool has_module = module && PyUnicode_Check(module.get()) &&
                          !is_one_of(text_of(module.get()), "__main__ builtins");
  return (has_module ? std::string(text_of(module.get())) + "." : "") + name_of(callable);
}

std::string name_of(PyObject* callable) {
  if (PyCFunction_Check(callable))
    return reinterpret_cast<PyCFunctionObject*>(callable)->m_ml->ml_name;
  const Ref name =
      Ref::steal(owner_of(callable) != nullptr || is_function(callable) || PyType_Check(callable)
                     ? PyObject_GetAttr(callable, "__qualname__"_id)
                     : nullptr);
  PyErr_Clear();
  return name && PyUnicode_Check(name.get())
             ? std::string(text_of(name.get()))
             : "an object of type " + std::string(Py_TYPE(callable)->tp_name);
}

}  // namespace firesteel
