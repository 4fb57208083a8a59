// Classes: making instances, and asking what an object is.
#include "bytecode/internals.h"
#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

bool is_simple_exception(PyTypeObject* base) {
  if (!PyExceptionClass_Check(as_object(base)) ||
      base->tp_new != as_type(PyExc_BaseException)->tp_new)
    return false;
  return std::ranges::any_of(
      std::initializer_list<PyObject*>{PyExc_BaseException, PyExc_StopIteration,
                                       PyExc_AttributeError, PyExc_NameError, PyExc_ImportError},
      [&](PyObject* simple) { return base->tp_init == as_type(simple)->tp_init; });
}

// How instances of the class can be virtual, if they can.
std::optional<ObjectKind> virtual_kind(Recording& recording, PyTypeObject* type) {
  PyTypeObject* base = builtin_base(type);
  if (PyType_HasFeature(type, Py_TPFLAGS_IS_ABSTRACT) != 0 || recording.lookup(type, "__del__"_id))
    return std::nullopt;
  if (base == &PyTuple_Type) return ObjectKind::Tuple;
  if (base == &PyList_Type) return ObjectKind::List;
  if (base == &PyDict_Type || base == &PyODict_Type ||
      as_object(base) == "collections:defaultdict"_object)
    return ObjectKind::Dict;
  if (base == &PyBaseObject_Type || as_object(base) == "types:SimpleNamespace"_object ||
      is_simple_exception(base))
    return ObjectKind::Instance;
  return std::nullopt;
}

bool overrides(Recording& recording, PyTypeObject* type, PyObject* name) {
  return !recording.lookup(type, name)->is(find_in_type(&PyBaseObject_Type, name));
}

// The `__new__` of a built-in class.
bool allocate(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  PyTypeObject* type = call.positional() > 0 ? as_class(call[0]) : nullptr;
  const std::optional<ObjectKind> kind =
      type == nullptr ? std::nullopt : virtual_kind(recording, type);
  if (!kind || builtin_base(type)->tp_new !=
                   as_type(PyCFunction_GET_SELF(call.callee->object.get()))->tp_new)
    return vm.call_directly(call);
  Vals items;
  if (*kind == ObjectKind::Tuple) {
    if (!call.takes(1, 2)) return false;
    if (call.takes(2) && call[1]->type != &PyTuple_Type) return in_prelude<"new_tuple">(vm, call);
    if (call.takes(2) && complete(recording, call[1])) items = call[1]->items();
  } else if (PyExceptionClass_Check(as_object(type))) {
    items.assign(call.arguments.begin() + 1,
                 call.arguments.begin() + static_cast<ptrdiff_t>(call.positional()));
  } else if (builtin_base(type) == &PyBaseObject_Type && call.arguments.size() > 1 &&
             (overrides(recording, type, "__new__"_id) ||
              !overrides(recording, type, "__init__"_id))) {
    return vm.call_directly(call);
  }
  return vm.give(recording.make(*kind, type, std::move(items)));
}

bool construct(Interpreter& vm, const Call& call) {
  PyTypeObject* type = as_class(call[0]);
  if (type == nullptr) return false;
  const Val make = vm.recording.lookup(type, "__new__"_id);
  const bool made_in_python = make->type == &PyStaticMethod_Type;
  if (made_in_python || (make->fixed && find_substitute(make->object.get()) != nullptr)) {
    return in_prelude<"construct">(vm, call);
  }
  return false;
}

bool construct_builtin(Interpreter& vm, const Call& call) {
  Call with_class = call;
  with_class.arguments.insert(with_class.arguments.begin(), call.callee);
  return construct(vm, with_class);
}

bool construct_exception(Interpreter& vm, const Call& call) {
  return !call.keywords &&
         vm.give(vm.recording.make(ObjectKind::Instance, as_class(call.callee), call.arguments));
}

bool initialize_object(Interpreter& vm, const Call& call) {
  PyTypeObject* type = call[0]->type;
  const bool refuses = call.arguments.size() > 1 && (overrides(vm.recording, type, "__init__"_id) ||
                                                     !overrides(vm.recording, type, "__new__"_id));
  return refuses ? vm.call_directly(call) : vm.give(vm.recording.none());
}

bool initialize_exception(Interpreter& vm, const Call& call) {
  if (!call[0]->is_virtual() || call.keywords) return vm.call_directly(call);
  call[0]->items().assign(call.arguments.begin() + 1, call.arguments.end());
  return vm.give(vm.recording.none());
}

bool type_of(Interpreter& vm, const Call& call) {
  return call.takes(1) && vm.give(vm.recording.constant(call[0]->type));
}

bool is_subtype(Interpreter& vm, const Call& call) {
  return as_class(call[0]) != nullptr && as_class(call[1]) != nullptr &&
         vm.give(
             vm.recording.boolean(vm.recording.is_subtype(as_class(call[0]), as_class(call[1]))));
}

bool default_instance_check(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  if (!call.takes(2)) return false;
  if (recording.is_subtype(call[1]->type, as_class(call[0])))
    return vm.give(recording.boolean(true));
  const bool may_claim_another_class =
      overrides(recording, call[1]->type, "__class__"_id) ||
      wrapped_slot(recording.lookup(call[1]->type, "__getattribute__"_id)) == nullptr ||
      PyWeakref_CheckProxy(call[1]->object ? call[1]->object.get() : Py_None);
  return may_claim_another_class ? in_prelude<"claims_class">(vm, call)
                                 : vm.give(recording.boolean(false));
}

bool default_subclass_check(Interpreter& vm, const Call& call) {
  return (call.takes(2) && is_subtype(vm, {call.callee, {call[1], call[0]}})) ||
         vm.call_directly(call);
}

template <bool OfInstance>
bool check_class(Interpreter& vm, const Call& call) {
  if (!call.takes(2)) return vm.call_directly(call);
  const Val &subject = call[0], &classes = call[1];
  if (OfInstance && as_class(classes) == subject->type) return vm.give(vm.recording.boolean(true));
  if (classes->category == Category::Tuple ||
      as_object(classes->type) == "types:UnionType"_object) {
    return vm.call(prelude<"is_any_of">(), {call.callee, subject, classes});
  }
  const Val check = vm.recording.lookup(
      classes->type, OfInstance ? "__instancecheck__"_id : "__subclasscheck__"_id);
  if (!check) return vm.call_directly(call);
  return check->fixed ? vm.call(check, {classes, subject})
                      : vm.call(prelude<"ask_class">(), {check, classes, subject});
}

// An abstract class caches its answers until the next registration anywhere.
template <bool OfInstance>
bool check_abstract_class(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  PyTypeObject* type = !call.takes(2) ? nullptr : OfInstance ? call[1]->type : as_class(call[1]);
  if (type == nullptr || as_class(call[0]) == nullptr) return false;
  if (OfInstance && overrides(recording, type, "__class__"_id))
    return in_prelude<"is_or_claims_subclass">(vm, call);
  recording.fix(recording.compute("abc:get_cache_token"_object, {}));
  const Ref answer =
      Ref::steal(OfInstance ? PyObject_CallMethodOneArg(call[0]->object.get(),
                                                        "__subclasscheck__"_id, as_object(type))
                            : PyObject_CallFunctionObjArgs(call.callee->object.get(),
                                                           call[0]->object.get(), type, nullptr));
  PyErr_Clear();
  return answer && PyBool_Check(answer.get()) && vm.give(recording.constant(answer));
}

bool super(Interpreter& vm, const Call& call) {
  const Vals arguments = call.takes(0) ? vm.implicit_super_arguments() : call.arguments;
  if (call.keywords || arguments.size() != 2 || as_class(arguments[0]) == nullptr) {
    return call.takes(0) && vm.raise(PyExc_RuntimeError, "super(): no arguments");
  }
  PyTypeObject *after = as_class(arguments[0]), *self = as_class(arguments[1]);
  if (!(self != nullptr && vm.recording.is_subtype(self, after)) &&
      !vm.recording.is_subtype(arguments[1]->type, after)) {
    return vm.call_directly({call.callee, arguments});
  }
  return vm.give(vm.recording.make(ObjectKind::Made, &PySuper_Type,
                                   {call.callee, arguments[0], arguments[1]}));
}

// Where torch makes a class from its own parts, no code of the program's runs.
bool build_class(Interpreter& vm, const Call& call) {
  const auto is_theirs = [&](const Val& base) {
    const Val module =
        as_class(base) == nullptr ? Val() : vm.recording.lookup(as_class(base), "__module__"_id);
    return module && module->type == &PyUnicode_Type &&
           text_of(vm.recording.fix(module)).starts_with("torch.");
  };
  return call.takes(2, SIZE_MAX) && call[0]->is_virtual(ObjectKind::Function) &&
         !is_users(call[0]->items()[kCode]->object.get()) &&
         std::ranges::all_of(std::span(call.arguments).subspan(2), is_theirs) &&
         vm.call_directly(call);
}

bool is_callable(Interpreter& vm, const Call& call) {
  return call.takes(1) && vm.give(vm.recording.boolean(static_cast<bool>(
                              vm.recording.lookup(call[0]->type, "__call__"_id))));
}

bool address_of(Interpreter& vm, const Call& call) {
  return call.takes(1) &&
         vm.give(vm.recording.make(ObjectKind::Made, &PyLong_Type, {call.callee, call[0]}));
}

bool make_method(Interpreter& vm, const Call& call) {
  return call.takes(2) && call[0]->type == &PyFunction_Type && !call[1]->is(Py_None) &&
         vm.give(bind_method(vm.recording, call[0], call[1]));
}

// What copying an ordinary instance asks for. Any class that takes a hand in it is left to CPython.
bool reduce(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  PyTypeObject* type = call[0]->type;
  constexpr int64_t kFirstModernProtocol = 2;
  if (!call.takes(2) || fixed_integer(recording, call[1]).value_or(0) < kFirstModernProtocol ||
      builtin_base(type) != &PyBaseObject_Type)
    return false;
  if (overrides(recording, type, "__reduce__"_id)) return in_prelude<"reduce_by_method">(vm, call);
  if (recording.lookup(type, "__getnewargs__"_id) ||
      recording.lookup(type, "__getnewargs_ex__"_id) || !can_have_instance_dict(type))
    return false;
  for (PyObject* base : tuple_items(type->tp_mro)) {
    if (Py_SIZE(base) != 0 && PyType_HasFeature(as_type(base), Py_TPFLAGS_HEAPTYPE) != 0)
      return false;  // It has slots.
  }
  return vm.call(prelude<"reduce_instance">(),
                 {call[0], recording.boolean(overrides(recording, type, "__getstate__"_id))});
}

bool exception_matches(Interpreter& vm, const Call& call) {
  const Vals classes = call[1]->category == Category::Tuple && complete(vm.recording, call[1])
                           ? call[1]->items()
                           : Vals{call[1]};
  bool matches = false;
  for (const Val& candidate : classes) {
    if (as_class(candidate) == nullptr || !PyExceptionClass_Check(candidate->object.get())) {
      return vm.raise(PyExc_TypeError,
                      "catching classes that do not inherit from BaseException is not allowed");
    }
    matches = matches || vm.recording.is_subtype(call[0]->type, as_class(candidate));
  }
  return vm.give(vm.recording.boolean(matches));
}

bool to_exception(Interpreter& vm, const Call& call) {
  return PyExceptionClass_Check(as_object(call[0]->type)) && vm.give(call[0]);
}

bool handled_exception(Interpreter& vm, const Call& call) {
  return call.takes(0) && vm.give(vm.handled_exception());
}

bool type_name(Interpreter& vm, const Call& call) {
  return vm.give(vm.recording.string(as_class(call[0])->tp_name));
}

bool set_exception_field(Interpreter& vm, const Call& call) {
  return write_field(vm.recording, call[0],
                     vm.recording.constant("builtins:BaseException.__cause__"_object), call[1]) &&
         vm.give(vm.recording.none());
}

}  // namespace

void add_object_substitutes(SubstituteTable& table) {
  table.add("builtins:", "object.__new__ tuple.__new__ list.__new__ dict.__new__", allocate);
  table.add("types:", "SimpleNamespace.__new__", allocate);
  table.add(find_in_type(&PyType_Type, "__call__"_id), construct);
  table.add("builtins:", "object", construct_builtin);
  table.add("collections:", "OrderedDict defaultdict", construct_builtin);
  table.add("types:", "SimpleNamespace", construct_builtin);
  table.add("builtins:", "object.__init__", initialize_object);
  table.add("types:", "SimpleNamespace.__init__", in_prelude<"initialize_namespace">);
  PyObject* exception = nullptr;
  for (Py_ssize_t position = 0;
       PyDict_Next("builtins:__dict__"_object, &position, nullptr, &exception) != 0;) {
    if (!PyExceptionClass_Check(exception) ||
        builtin_base(as_type(exception)) != as_type(exception) ||
        !is_simple_exception(as_type(exception)))
      continue;
    table.add(exception, construct_exception);
    table.add(find_in_type(as_type(exception), "__new__"_id), allocate);
    table.add(find_in_type(as_type(exception), "__init__"_id), initialize_exception);
  }
  table.add("builtins:", "BaseException.with_traceback", in_prelude<"with_traceback">);
  table.add("builtins:", "type", type_of);
  table.add("builtins:", "isinstance", check_class<true>);
  table.add("builtins:", "issubclass", check_class<false>);
  table.add(find_in_type(&PyType_Type, "__instancecheck__"_id), default_instance_check);
  table.add(find_in_type(&PyType_Type, "__subclasscheck__"_id), default_subclass_check);
  table.add("_abc:", "_abc_instancecheck", check_abstract_class<true>);
  table.add("_abc:", "_abc_subclasscheck", check_abstract_class<false>);
  table.add("builtins:", "super", super);
  table.add("builtins:", "__build_class__", build_class);
  table.add("builtins:", "callable", is_callable);
  table.add("builtins:", "id", address_of);
  table.add("builtins:", "object.__reduce_ex__", reduce);
  table.add("types:", "MethodType", make_method);
  table.add("sys:", "exception", handled_exception);
  table.add("sys:", "exc_info", in_prelude<"exception_info">);
  table.add(prelude<"is_subtype">(), is_subtype);
  table.add(prelude<"exception_matches">(), exception_matches);
  table.add(prelude<"to_exception">(), to_exception);
  table.add(prelude<"type_name">(), type_name);
  table.add(prelude<"set_cause">(), set_exception_field);
}

}  // namespace firesteel
