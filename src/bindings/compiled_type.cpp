#include "bindings/compiled_type.h"
// After Python.h.
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <structmember.h>

#include "bytecode/internals.h"
#include "python/building.h"
#include "replay/walk.h"

namespace firesteel {
namespace {

struct Compiled {
  PyObject header;
  vectorcallfunc entry;
  PyObject* original;
  PyObject* options;
  PyObject* attributes;
  PyObject* weak_references;
  CompiledFunction* function;
};

PyTypeObject* compiled_type = nullptr;

Compiled* self_of(PyObject* object) { return reinterpret_cast<Compiled*>(object); }

// Whether Dynamo would take the next Python frame. Debuggers hook frames too.
bool is_under_dynamo() {
  static PyInterpreterState* const interpreter = PyInterpreterState_Get();
  return _PyInterpreterState_GetEvalFrameFunc(interpreter) != _PyEval_EvalFrameDefault &&
         construct("torch._C._dynamo.eval_frame:get_eval_frame_callback"_object).get() != Py_None;
}

// fx, which export builds on, replaces `Module.__call__` for as long as it traces.
bool is_under_fx() {
  static unsigned int version_without_fx = 0;
  PyTypeObject* module = as_type("torch.nn:Module"_object);
  if (version_without_fx != 0 && module->tp_version_tag == version_without_fx) return false;
  PyObject* fx = "torch.fx._symbolic_trace:__dict__"_object;
  PyObject* method = find_in_type(module, "__call__"_id);
  if (method != nullptr && PyFunction_Check(method) && PyFunction_GET_GLOBALS(method) == fx)
    return true;
  version_without_fx = module->tp_version_tag;
  return false;
}

// What another tracer is to run in place of compiled code. Null if there is no tracer.
Ref callable_for_tracer(PyObject* object) {
  if (is_under_dynamo()) return Ref::borrow(self_of(object)->original);
  if (is_under_fx() || c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer))
    return construct("firesteel._module:call_to_trace"_object, object);
  return {};
}

Ref serve(PyObject* object, PyObject* const* arguments, size_t positional, PyObject* keywords) {
  Compiled* self = self_of(object);
  if (const Ref traced = callable_for_tracer(object)) {
    self->function->count_fallback(self->original, Stop("called_under_tracer"_reason));
    return checked(call_python(traced.get(), arguments, positional, keywords).release());
  }
  const PyTypeObject* before = Py_TYPE(self->original);
  Ref result = self->function->call(self->original, arguments, positional, keywords);
  // As a lazy module's does in its first call.
  if (Py_TYPE(self->original) != before)
    construct("firesteel._module:class_changed"_object, object);
  return result;
}

PyObject* call(PyObject* object, PyObject* const* arguments, size_t count, PyObject* keywords) {
  if (Py_EnterRecursiveCall("") != 0) return nullptr;
  PyObject* result =
      at_boundary([&] { return serve(object, arguments, PyVectorcall_NARGS(count), keywords); });
  Py_LeaveRecursiveCall();
  return result;
}

Options options_from(PyObject* options) {
  const auto flag = [&](PyObject* name) { return checked(PyObject_GetAttr(options, name)).get(); };
  PyObject* dynamic = flag("dynamic"_id);
  const Ref on_cuda = construct("firesteel._cuda:tier_and_wait"_object, options);
  const std::span<PyObject* const> tier_and_wait = tuple_items(on_cuda.get());
  return {flag("fullgraph"_id) == Py_True,
          dynamic == Py_None   ? Dynamic::OnChange
          : dynamic == Py_True ? Dynamic::Always
                               : Dynamic::Never,
          flag("freeze"_id) == Py_True,
          flag("backend"_id) == Py_None
              ? Ref()
              : checked(PyObject_CallOneArg("firesteel._backends:compiler_for"_object, options)),
          {Acceleration::Tier(PyLong_AsLong(tier_and_wait[0])), tier_and_wait[1] == Py_True}};
}

PyObject* create(PyTypeObject* type, PyObject* arguments, PyObject* /*keywords*/) {
  PyObject* original = nullptr;
  PyObject* options = nullptr;
  if (PyArg_ParseTuple(arguments, "OO", &original, &options) == 0) return nullptr;
  return at_boundary([&] {
    Options settled = options_from(options);
    Ref object = checked(type->tp_alloc(type, 0));
    auto function = std::make_unique<CompiledFunction>(object.get(), std::move(settled));
    self_of(object.get())->entry = call;
    self_of(object.get())->original = Py_NewRef(original);
    self_of(object.get())->options = Py_NewRef(options);
    self_of(object.get())->function = function.release();
    return object;
  });
}

int traverse(PyObject* object, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(object));
  Py_VISIT(self_of(object)->original);
  Py_VISIT(self_of(object)->options);
  Py_VISIT(self_of(object)->attributes);
  return self_of(object)->function == nullptr ? 0 : self_of(object)->function->traverse(visit, arg);
}

int clear(PyObject* object) {
  Py_CLEAR(self_of(object)->attributes);
  if (self_of(object)->function != nullptr) self_of(object)->function->clear();
  return 0;
}

void deallocate(PyObject* object) {
  const Ref type = Ref::steal(as_object(Py_TYPE(object)));
  PyObject_GC_UnTrack(object);
  PyObject_ClearWeakRefs(object);
  clear(object);
  Py_CLEAR(self_of(object)->original);
  Py_CLEAR(self_of(object)->options);
  delete self_of(object)->function;
  Py_TYPE(object)->tp_free(object);
}

PyObject* represent(PyObject* object) {
  return PyUnicode_FromFormat("<compiled %R>", self_of(object)->original);
}

PyObject* reduce(PyObject* object, PyObject* /*unused*/) {
  return at_boundary([&] {
    return checked(PyObject_CallOneArg("firesteel._pickling:reduce_function"_object, object));
  });
}

PyObject* get_function_part(PyObject* object, void* name) {
  return at_boundary([&] {
    const Ref function = construct("firesteel._tracers:function_behind"_object, object);
    return checked(PyObject_GetAttrString(function.get(), static_cast<const char*>(name)));
  });
}

int set_function_part(PyObject* object, PyObject* value, void* name) {
  return PyObject_SetAttrString(self_of(object)->original, static_cast<const char*>(name), value);
}

PyGetSetDef function_part(const char* name) {
  return {name, get_function_part, set_function_part, nullptr, const_cast<char*>(name)};
}

// Only a Python function binds. Any other callable that is a class's attribute is left as it is.
PyObject* bind(PyObject* object, PyObject* instance, PyObject* /*type*/) {
  const bool binds =
      instance != nullptr && instance != Py_None && PyFunction_Check(self_of(object)->original);
  return binds ? PyMethod_New(object, instance) : Py_NewRef(object);
}

}  // namespace

Ref make_compiled_type() {
  static PyMemberDef members[] = {
      {"_original_callable", T_OBJECT_EX, offsetof(Compiled, original), READONLY},
      {"_options", T_OBJECT_EX, offsetof(Compiled, options), READONLY},
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Compiled, entry), READONLY},
      {"__dictoffset__", T_PYSSIZET, offsetof(Compiled, attributes), READONLY},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Compiled, weak_references), READONLY},
      {}};
  static PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
                                     function_part("__code__"),
                                     function_part("__globals__"),
                                     function_part("__builtins__"),
                                     function_part("__closure__"),
                                     function_part("__defaults__"),
                                     function_part("__kwdefaults__"),
                                     function_part("__func__"),
                                     function_part("__self__"),
                                     {}};
  static PyMethodDef methods[] = {{"__reduce__", reduce, METH_NOARGS}, {}};
  const auto slot = [](int id, auto* pointer) {
    return PyType_Slot{id, reinterpret_cast<void*>(pointer)};
  };
  PyType_Slot slots[] = {slot(Py_tp_new, create),
                         slot(Py_tp_call, PyVectorcall_Call),
                         slot(Py_tp_traverse, traverse),
                         slot(Py_tp_clear, clear),
                         slot(Py_tp_dealloc, deallocate),
                         slot(Py_tp_repr, represent),
                         slot(Py_tp_descr_get, bind),
                         slot(Py_tp_members, members),
                         slot(Py_tp_getset, properties),
                         slot(Py_tp_methods, methods),
                         {}};
  PyType_Spec spec = {"firesteel._native.Compiled", sizeof(Compiled), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                          Py_TPFLAGS_IMMUTABLETYPE,
                      slots};
  Ref type = checked(PyType_FromSpec(&spec));
  compiled_type = as_type(Py_NewRef(type.get()));
  // Tracers read the code of functions only, so it passes for one.
  checked(PyDict_SetItem(dict_of_type(compiled_type), "__class__"_id, as_object(&PyFunction_Type)));
  PyType_Modified(compiled_type);
  return type;
}

PyObject* call_back(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count,
                    PyObject* keywords) {
  if (Py_EnterRecursiveCall("") != 0) return nullptr;
  PyObject* result = at_boundary([&] {
    const Ref owner = Ref::borrow(arguments[0] == Py_None ? Py_None : referent_of(arguments[0]));
    if (owner.get() == Py_None || callable_for_tracer(owner.get()))
      return checked(call_python(arguments[1], arguments + 2, count - 2, keywords).release());
    return function_of(owner.get())
        .call_back(self_of(owner.get())->original, arguments[1], arguments + 2, count - 2,
                   keywords);
  });
  Py_LeaveRecursiveCall();
  return result;
}

PyObject* calling_function(PyObject* /*module*/, PyObject* /*unused*/) {
  const CompiledFunction* function = Walk::calling_function();
  return function == nullptr ? Py_NewRef(Py_None) : PyWeakref_NewRef(function->owner, nullptr);
}

CompiledFunction& function_of(PyObject* compiled) {
  if (Py_TYPE(compiled) == compiled_type) return *self_of(compiled)->function;
  PyErr_Format(PyExc_TypeError, "expected what firesteel.compile returned, got %s",
               Py_TYPE(compiled)->tp_name);
  throw PythonError();
}

}  // namespace firesteel
