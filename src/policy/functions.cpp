// The kinds of Python functions. They are inlined, but for code whose point is to talk to the
// world: interpreting that would only turn one residual call into many.
#include "bytecode/code.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

using enum CallKind;

struct Row {
  CallKind kind;
  std::string_view modules;    // Each with its submodules.
  std::string_view functions;  // Qualified names; empty for all.
};

// The first row that matches decides.
constexpr Row kRows[] = {
    {ReadsFrames, "inspect", "currentframe stack"},
    {ReadsFrames, "pdb", ""},
    {Inlined, "logging",
     "Logger.debug Logger.info Logger.warning Logger.error Logger.critical Logger.log "
     "Logger.isEnabledFor Logger.getEffectiveLevel Manager.disable"},
    {Inlined, "os",
     "getenv _Environ.__getitem__ _createenviron.<locals>.encode _createenviron.<locals>.decode "
     "_create_environ_mapping.<locals>.encode _create_environ_mapping.<locals>.decode"},
    {Inlined, "re", "compile match fullmatch search sub split findall escape _compile"},
    {Residual, "collections", "namedtuple"},
    {Residual, "dataclasses", "dataclass make_dataclass _process_class"},
    {Inlined,
     "abc annotationlib _collections_abc collections contextlib copy copyreg dataclasses enum "
     "functools inspect "
     "numbers operator types typing weakref _weakrefset",
     ""},
    {Residual, "torch._tensor",
     "Tensor.register_hook Tensor.register_post_accumulate_grad_hook "
     "Tensor.__repr__ Tensor.__deepcopy__ Tensor.__reduce_ex__ Tensor.__array__ Tensor.storage "
     "Tensor.__dlpack__ Tensor.share_memory_"},
    {Residual, "torch.autograd.graph", "_engine_run_backward"},
    {Checkpoint, "torch.utils.checkpoint", "checkpoint"},
    {Inlined, "torch.utils.checkpoint",
     "checkpoint_sequential checkpoint_sequential.<locals>.run_function "
     "checkpoint_sequential.<locals>.run_function.<locals>.forward"},
    {Restated, "torch._higher_order_ops", "cond while_loop"},
    {Restated, "torch.nn.attention.flex_attention", "flex_attention"},
    {Transform, "torch._functorch.vmap",
     "vmap_impl doesnt_support_saved_tensors_hooks.<locals>.fn"},
    {Transform, "torch._functorch.eager_transforms",
     "_jvp_with_argnums _vjp_with_argnums.<locals>.wrapper"},
    {OfTransform, "torch._functorch.predispatch torch._functorch.vmap", "lazy_load_decompositions"},
    {Residual, "torch._functorch.eager_transforms",
     "functionalize.<locals>.wrapped linearize debug_unwrap"},
    {Residual, "torch._functorch.functional_call", "stack_module_state"},
    {Inlined,
     "torch._functorch.apis torch._functorch.eager_transforms torch._functorch.functional_call "
     "torch._functorch.predispatch torch._functorch.utils torch._functorch.vmap",
     ""},
    {Inlined, "torch._dynamo.compiled_autograd", "_disable"},
    {Inlined, "torch._dynamo._trace_wrapped_higher_order_op",
     "TransformGetItemToIndex.__torch_function__"},
    {Inlined, "torch.autograd.profiler", "record_function.__init__"},
    {Residual, "torch.autograd.function", "Function.apply"},
    {Inlined, "torch.cuda torch.xpu torch.mps",
     "is_available _is_compiled _nvml_based_avail is_initialized device_count "
     "is_current_stream_capturing"},
    {Direct, "torch.cuda",
     "_device_count_nvml _device_count_amdsmi current_device get_device_capability get_device_name "
     "get_device_properties is_bf16_supported"},
    {Inlined, "torch.distributed",
     "is_available is_initialized get_rank get_world_size _get_default_group _get_group_size "
     "_rank_not_in_group _WorldMeta.WORLD _World.default_pg"},
    {Inlined, "torch._dynamo",
     "graph_break is_compiling mark_static_address mark_static mark_dynamic maybe_mark_dynamic"},
    {Inlined, "torch._dynamo.mutation_guard",
     "install_generation_tagging_init.<locals>.patched_init "
     "install_generation_tagging_init.<locals>.patched_setstate"},
    {Inlined, "torch.cuda.amp torch.distributed.algorithms._checkpoint torch.distributed.tensor",
     ""},
    {Residual,
     "numpy scipy pandas matplotlib PIL tqdm torch._dynamo torch._inductor torch._functorch "
     "torch._tensor_str torch.autograd.profiler torch.profiler torch.cuda torch.xpu torch.mps "
     "torch.distributed torch.hub torch.random torch.serialization torch.utils.checkpoint "
     "torch.utils.data torch.utils.tensorboard",
     ""},
};

std::string_view file_of(PyObject* code) {
  return text_of(reinterpret_cast<PyCodeObject*>(code)->co_filename);
}

bool lies_with_python(std::string_view file) {
  const std::string_view sibling = text_of("contextlib:__file__"_object);
  const std::string_view folder = sibling.substr(0, sibling.rfind('/') + 1);
  return file.starts_with("<frozen") ||
         (file.starts_with(folder) && !file.substr(folder.size()).starts_with("site-packages"));
}

bool is_standard(std::string_view module, PyObject* code) {
  const Ref package = make_string(module.substr(0, module.find('.')));
  // A user's module may have the name of a standard one.
  return checked(PySet_Contains("sys:stdlib_module_names"_object, package.get())) != 0 &&
         lies_with_python(file_of(code));
}

}  // namespace

bool is_within(std::string_view name, std::string_view scopes) {
  bool found = false;
  for_each_word(scopes, [&](std::string_view scope) {
    found |= name.starts_with(scope) && (name.size() == scope.size() || name[scope.size()] == '.');
  });
  return found;
}

CallKind kind_of_code(PyObject* code, PyObject* globals) {
  if (!decode(code).is_supported()) return Residual;
  PyObject* module_name = PyDict_GetItem(globals, "__name__"_id);
  if (module_name == nullptr || !PyUnicode_Check(module_name)) return Inlined;
  const std::string_view module = text_of(module_name);
  const std::string_view function = text_of(reinterpret_cast<PyCodeObject*>(code)->co_qualname);
  for (const Row& row : kRows) {
    if (!is_within(module, row.modules)) continue;
    if (row.functions.empty() || is_one_of(function, row.functions)) return row.kind;
  }
  return is_standard(module, code) ? Residual : Inlined;
}

std::string name_of_code(PyObject* code) {
  return std::string(text_of(reinterpret_cast<PyCodeObject*>(code)->co_qualname));
}

bool is_users(PyObject* code) {
  const std::string_view torch_file = text_of("torch:__file__"_object), file = file_of(code);
  return !file.starts_with(torch_file.substr(0, torch_file.rfind('/') + 1)) &&
         !lies_with_python(file);
}

bool is_prelude(PyObject* globals) {
  PyObject* package = PyDict_GetItem(globals, "__package__"_id);
  return package != nullptr && PyUnicode_CheckExact(package) &&
         text_of(package) == "firesteel._prelude";
}

}  // namespace firesteel
