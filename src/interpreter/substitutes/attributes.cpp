// getattr, setattr and their kin.
#include "bytecode/internals.h"
#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/attribute_lookup.h"
#include "interpreter/substitutes/substitutes.h"

namespace firesteel {
namespace {

// The interned name, as classes need it; null if the value is no string.
Val attribute_name(Interpreter& vm, const Val& value) {
  if (value->type != &PyUnicode_Type) return {};
  PyObject* name = Py_NewRef(vm.recording.fix(value));
  PyUnicode_InternInPlace(&name);
  return vm.recording.constant(Ref::steal(name));
}

bool raise_missing(Interpreter& vm, const Call& call, const Val& name) {
  const Val& owner = call[0];
  const std::string attribute =
      "has no attribute '" + std::string(text_of(name->object.get())) + "'";
  constexpr size_t kLongestName = since_python(12) ? 100 : 50;
  std::string message =
      "'" + std::string(owner->type->tp_name).substr(0, kLongestName) + "' object " + attribute;
  if (const PyTypeObject* type = as_class(owner)) {
    message =
        "type object '" + std::string(type->tp_name).substr(0, kLongestName) + "' " + attribute;
  } else if (PyType_IsSubtype(owner->type, &PyModule_Type) != 0) {
    return vm.call_directly(call);
  }
  const Val error = vm.recording.make(ObjectKind::Instance, as_type(PyExc_AttributeError),
                                      {vm.recording.string(message)});
  write_field(vm.recording, error, vm.recording.constant("builtins:AttributeError.name"_object),
              name);
  write_field(vm.recording, error, vm.recording.constant("builtins:AttributeError.obj"_object),
              owner);
  return vm.raise(error);
}

// `hook` is the class's `__getattr__`, and `otherwise` the caller's default. Either may be null.
bool finish_access(Interpreter& vm, const Call& call, const Val& name, Access access,
                   const Val& hook, const Val& otherwise) {
  Recording& recording = vm.recording;
  switch (access.kind) {
    case Access::Kind::Value: return vm.give(std::move(access.value));
    case Access::Kind::TensorOp: return vm.call_tensor_op(call);
    case Access::Kind::Direct: return hook ? vm.call_residual(call) : vm.call_directly(call);
    case Access::Kind::Unknown: return vm.call_residual(call, text_of(name->object.get()));
    case Access::Kind::Missing:
      if (!hook) return otherwise ? vm.give(otherwise) : raise_missing(vm, call, name);
      access.call = {recording.constant(prelude<"ask_hook">()), {call[0], name}};
      if (hook->type == &PyFunction_Type) access.call.callee = hook;
      break;
    case Access::Kind::Call:
      if (hook)
        access.call = {recording.constant(prelude<"read_or_ask_hook">()),
                       {access.call.callee, recording.tuple(access.call.arguments), call[0], name}};
      break;
  }
  if (!otherwise) return vm.call(std::move(access.call));
  return vm.call(prelude<"read_or_default">(),
                 {access.call.callee, recording.tuple(access.call.arguments), otherwise});
}

bool get_attribute(Interpreter& vm, const Call& call) {
  const Val name = call.takes(2, 3) ? attribute_name(vm, call[1]) : Val();
  if (!name) return vm.call_directly(call);
  Access access = look_up_attribute(
      vm.recording, vm.recording.lookup(call[0]->type, "__getattribute__"_id), call[0], name);
  const Val hook = access.kind == Access::Kind::Value
                       ? Val()
                       : vm.recording.lookup(call[0]->type, "__getattr__"_id);
  return finish_access(vm, call, name, std::move(access), hook, call.optional(2));
}

bool get_attribute_by_slot(Interpreter& vm, const Call& call) {
  const Val name = call.takes(2) ? attribute_name(vm, call[1]) : Val();
  return name && finish_access(vm, call, name,
                               look_up_attribute(vm.recording, call.callee, call[0], name), {}, {});
}

bool special_method(Interpreter& vm, const Call& call) {
  const Val method = vm.recording.lookup(call[0]->type, attribute_name(vm, call[1])->object.get());
  if (!method) return vm.give(vm.recording.missing());
  Access access = bind_descriptor(vm.recording, method, call[0], call[0]->type);
  if (access.kind == Access::Kind::Value) return vm.give(std::move(access.value));
  return access.kind == Access::Kind::Call && vm.call(std::move(access.call));
}

bool get_through_descriptor(Interpreter& vm, const Call& call) {
  if (!call.takes(2, 3) || vm.recording.lookup(call[0]->type, "__get__"_id) != call.callee)
    return false;
  const Val instance = call[1]->is(Py_None) ? Val() : call[1];
  PyTypeObject* type = call.takes(3) && !call[2]->is(Py_None) ? as_class(call[2])
                       : instance                             ? instance->type
                                                              : nullptr;
  if (type == nullptr) return false;
  Access access = bind_descriptor(vm.recording, call[0], instance, type);
  if (access.kind == Access::Kind::Value) return vm.give(std::move(access.value));
  return access.kind == Access::Kind::Call ? vm.call(std::move(access.call))
                                           : vm.call_directly(call);
}

bool write_through_descriptor(Interpreter& vm, const Call& call, const Val& descriptor) {
  Recording& recording = vm.recording;
  const Val value = call.optional(2);
  Vals arguments = value ? Vals{call[0], value} : Vals{call[0]};
  const Val set = recording.lookup(descriptor->type, value ? "__set__"_id : "__delete__"_id);
  const void* slot = wrapped_slot(set);
  if (slot == reinterpret_cast<void*>(PyProperty_Type.tp_descr_set)) {
    const Val setter =
        read_field(recording, descriptor,
                   value ? "builtins:property.fset"_object : "builtins:property.fdel"_object);
    return setter->is(Py_None) ? vm.call_directly(call) : vm.call(setter, std::move(arguments));
  }
  if (descriptor->is("torch:Tensor.grad"_object) && value && value->is(Py_None) &&
      !may_be_overridden(recording, {call.arguments.data(), 1}) &&
      clear_gradient(recording, call[0])) {
    return vm.give(recording.none());
  }
  if (descriptor->is("torch:Tensor.requires_grad"_object) && value && value->is(Py_True) &&
      make_leaf(vm, call[0]))
    return vm.give(recording.none());
  if (descriptor->type == &PyMemberDescr_Type || descriptor->type == &PyGetSetDescr_Type) {
    return write_field(recording, call[0], descriptor, value) ? vm.give(recording.none())
                                                              : vm.call_directly(call);
  }
  return set && slot == nullptr ? call_special(vm, set, {descriptor, std::move(arguments)})
                                : vm.call_directly(call);
}

// Sets or, with no third argument, deletes.
bool write_generically(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  const Val name = call.takes(2, 3) ? attribute_name(vm, call[1]) : Val();
  if (!name || as_class(call[0]) != nullptr) return vm.call_directly(call);
  if (const Val attribute = recording.lookup(call[0]->type, name->object.get());
      attribute && is_data_descriptor(recording, attribute)) {
    return write_through_descriptor(vm, call, attribute);
  }
  const Val dict = instance_dict(recording, call[0]);
  const Key key = name_key(recording, name->object.get());
  if (!dict || (!call.optional(2) && !find_entry(recording, dict, key)))
    return vm.call_directly(call);
  set_entry(recording, dict, key, call.optional(2));
  return vm.give(recording.none());
}

template <size_t Count>
bool write_by_slot(Interpreter& vm, const Call& call) {
  return call.takes(Count) && write_generically(vm, call);
}

template <size_t Count>
bool write_attribute(Interpreter& vm, const Call& call) {
  if (!call.takes(Count) || call[1]->type != &PyUnicode_Type) return vm.call_directly(call);
  const Val method =
      vm.recording.lookup(call[0]->type, Count == 3 ? "__setattr__"_id : "__delattr__"_id);
  const void* slot = wrapped_slot(method);
  if (slot == reinterpret_cast<void*>(PyObject_GenericSetAttr)) return write_generically(vm, call);
  if (slot == reinterpret_cast<void*>(PyType_Type.tp_setattro) ||
      slot == reinterpret_cast<void*>(as_type("_thread:_local"_object)->tp_setattro)) {
    return vm.call_directly(call);
  }
  if (slot != nullptr) return false;
  Vals arguments = call.arguments;
  arguments.insert(arguments.begin(), method);
  return method->type == &PyFunction_Type &&
         vm.call(prelude<"call_for_effect">(), std::move(arguments));
}

bool vars(Interpreter& vm, const Call& call) {
  return call.takes(1) && in_prelude<"vars_of">(vm, call);
}

}  // namespace

void add_attribute_substitutes(SubstituteTable& table) {
  table.add("builtins:", "getattr", get_attribute);
  table.add("builtins:", "hasattr", in_prelude<"has_attribute">);
  table.add("builtins:", "setattr", write_attribute<3>);
  table.add("builtins:", "delattr", write_attribute<2>);
  table.add("builtins:", "vars", vars);
  table.add("builtins:",
            "object.__getattribute__ type.__getattribute__ dict.__getattribute__ "
            "list.__getattribute__ tuple.__getattribute__",
            get_attribute_by_slot);
  table.add("types:", "ModuleType.__getattribute__", get_attribute_by_slot);
  table.add("builtins:", "object.__setattr__ BaseException.__setattr__", write_by_slot<3>);
  table.add("builtins:", "object.__delattr__ BaseException.__delattr__", write_by_slot<2>);
  for (PyTypeObject* descriptor : {&PyFunction_Type, &PyProperty_Type, &PyStaticMethod_Type,
                                   &PyClassMethod_Type, &PyMemberDescr_Type, &PyGetSetDescr_Type}) {
    table.add(find_in_type(descriptor, "__get__"_id), get_through_descriptor);
  }
  table.add(prelude<"special">(), special_method);
}

}  // namespace firesteel
