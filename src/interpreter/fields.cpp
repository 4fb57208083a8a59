#include "interpreter/fields.h"
// After Python.h.
#include <structmember.h>

#include "bytecode/internals.h"
#include "bytecode/version.h"
#include "interpreter/containers.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

const PyMemberDef* object_member(const Val& descriptor) {
  if (descriptor->type != &PyMemberDescr_Type) return nullptr;
  const PyMemberDef* member =
      reinterpret_cast<PyMemberDescrObject*>(descriptor->object.get())->d_member;
  return member->type == T_OBJECT || member->type == T_OBJECT_EX ? member : nullptr;
}

// A descriptor of a Python class would keep the class alive, so its definition is guarded instead.
intptr_t key_of_field(Recording& recording, const Val& descriptor) {
  PyObject* object = descriptor->object.get();
  if (!descriptor->fixed &&
      !std::exchange(descriptor->as<OpaqueValue>().has_guarded_definition, true)) {
    constexpr int64_t kDefinition = offsetof(PyMemberDescrObject, d_member);
    recording.guard(Check::Kind::WordIs, descriptor, kDefinition, word_at(object, kDefinition));
  }
  const PyMemberDef* member = object_member(descriptor);
  return member != nullptr ? member->offset : reinterpret_cast<intptr_t>(object);
}

std::string_view name_of_field(const Val& descriptor) {
  return text_of(PyDescr_NAME(descriptor->object.get()));
}

bool is_exception_field(const Val& descriptor) {
  return as_object(PyDescr_TYPE(descriptor->object.get())) == PyExc_BaseException;
}

// The getters of these classes run no Python and change nothing.
bool has_quiet_getters(PyTypeObject* type) {
  return type == &PyType_Type || type == &PyFunction_Type || type == &PyCFunction_Type ||
         type == &PyMethod_Type || type == &PyMethodDescr_Type || type == &PyWrapperDescr_Type ||
         type == &PyProperty_Type || as_object(type) == "collections:deque"_object ||
         as_object(type) == "types:MethodWrapperType"_object;
}

std::optional<Val> read_exception_default(Recording& recording, const Val& owner,
                                          std::string_view name) {
  if (name == "args") return recording.tuple(owner->items());
  if (name == "__suppress_context__") return recording.boolean(false);
  if (name == "value" && !owner->items().empty()) return owner->items()[0];
  if (name == "value" || name.starts_with("__")) return recording.none();
  return std::nullopt;
}

// Those that `functools.wraps` copies, and the code.
std::optional<Val> read_function_default(Recording& recording, const Val& function,
                                         const Val& descriptor) {
  const std::string_view name = name_of_field(descriptor);
  const Vals& parts = function->items();
  if (name == "__code__") return parts[kCode];
  if (is_one_of(name, "__name__ __qualname__ __doc__ __type_params__")) {
    const Ref bare =
        checked(PyFunction_New(parts[kCode]->object.get(), checked(PyDict_New()).get()));
    return recording.constant(
        checked(PyObject_GetAttr(bare.get(), PyDescr_NAME(descriptor->object.get()))));
  }
  if (name == "__module__") {
    const Val module = find_entry(recording, parts[kGlobals], name_key(recording, "__name__"_id));
    return module ? module : recording.none();
  }
  if (name == "__annotate__") return parts[kAnnotations] ? parts[kAnnotations] : recording.none();
  const Val& pairs = parts[kAnnotations];
  if (name != "__annotations__" || since_python(14) || (pairs && pairs->type != &PyTuple_Type))
    return std::nullopt;
  Val annotations = new_dict(recording);
  for (size_t i = 0; pairs && complete(recording, pairs) && i < pairs->items().size(); i += 2) {
    set_entry(recording, annotations, name_key(recording, recording.fix(pairs->items()[i])),
              pairs->items()[i + 1]);
  }
  function->keep_field({key_of_field(recording, descriptor), descriptor, annotations});
  return annotations;
}

bool is_part_of_function(const Val& descriptor, const Val& value) {
  const std::string_view name = name_of_field(descriptor);
  if (!value) return false;
  if (is_one_of(name, "__name__ __qualname__")) return value->type == &PyUnicode_Type;
  if (name == "__annotate__") return value->is(Py_None) || value->type == &PyFunction_Type;
  if (name == "__annotations__") return value->type == &PyDict_Type;
  if (name == "__type_params__") return value->type == &PyTuple_Type;
  return is_one_of(name, "__module__ __doc__");
}

// A field of a virtual object that was never written.
std::optional<Val> read_default(Recording& recording, const Val& owner, const Val& descriptor) {
  const std::string_view name = name_of_field(descriptor);
  const PyMemberDef* member = object_member(descriptor);
  PyTypeObject* declarer = PyDescr_TYPE(descriptor->object.get());
  if (builtin_base(declarer) != declarer)
    return member != nullptr ? std::optional(Val()) : std::nullopt;
  if (owner->is_virtual(ObjectKind::Tuple) && member != nullptr) {
    const size_t index = (member->offset - offsetof(PyTupleObject, ob_item)) / sizeof(PyObject*);
    return index < owner->items().size() ? std::optional(owner->items()[index]) : std::nullopt;
  }
  if (PyExceptionClass_Check(as_object(declarer)))
    return read_exception_default(recording, owner, name);
  if (name == "default_factory") return recording.none();
  if (owner->is_virtual(ObjectKind::Method) && name == "__self__") return owner->items()[1];
  if (owner->type == &PyMethod_Type && name == "__func__") return owner->items()[0];
  if (owner->type == &PySlice_Type)
    return owner->items()[name == "start" ? 1 : name == "stop" ? 2 : 3];
  if (owner->is_virtual(ObjectKind::Function))
    return read_function_default(recording, owner, descriptor);
  return std::nullopt;
}

bool accepts(const Val& descriptor, const Val& value) {
  if (const PyMemberDef* member = object_member(descriptor)) return (member->flags & READONLY) == 0;
  if (!is_exception_field(descriptor) || !value) return false;
  const std::string_view name = name_of_field(descriptor);
  if (name == "__suppress_context__") return value->type == &PyBool_Type;
  if (name == "__traceback__") return value->is(Py_None) || value->type == &PyTraceBack_Type;
  return (name == "__context__" || name == "__cause__") &&
         (value->is(Py_None) || PyExceptionClass_Check(as_object(value->type)));
}

void set_field(Recording& recording, const Val& owner, Field field) {
  if (!owner->is_virtual()) {
    if (const Field* old = owner->find_field(field.key)) {
      if (old->value != field.value) recording.let_go(old->value);
    } else if (!field.descriptor || object_member(field.descriptor) != nullptr) {
      recording.let_go_of_word(owner, field.key);
    }
    recording.note_write(owner, field.key);
  }
  // Fields are built in the order of their last writes.
  std::erase_if(owner->as<ObjectValue>().fields,
                [&](const Field& old) { return old.key == field.key; });
  owner->keep_field(std::move(field));
}

}  // namespace

std::optional<Val> read_field(Recording& recording, const Val& owner, const Val& descriptor) {
  PyTypeObject* declarer = PyDescr_TYPE(descriptor->object.get());
  if (PyType_IsSubtype(owner->type, declarer) == 0) return std::nullopt;
  const intptr_t key = key_of_field(recording, descriptor);
  const PyMemberDef* member = object_member(descriptor);
  const auto or_none = [&](const Val& value) {
    return !value && member != nullptr && member->type == T_OBJECT ? recording.none() : value;
  };
  if (!owner->is_virtual()) recording.note_read(owner, key);
  if (const Field* known = owner->find_field(key)) return or_none(known->value);
  if (owner->is_virtual()) return read_default(recording, owner, descriptor);
  if (owner->is_produced()) return std::nullopt;
  if (member != nullptr) return or_none(recording.load_word(owner, key));
  if (!descriptor->fixed || !(descriptor->type == &PyMemberDescr_Type ||
                              has_quiet_getters(declarer) || is_exception_field(descriptor))) {
    return std::nullopt;
  }
  Val value = recording.load_through(descriptor, owner);
  if (!value) return std::nullopt;
  owner->keep_field({key, {}, value});
  return value;
}

Val read_field(Recording& recording, const Val& owner, PyObject* descriptor) {
  return read_field(recording, owner, recording.constant(descriptor)).value_or(Val());
}

bool write_field(Recording& recording, const Val& owner, const Val& descriptor, const Val& value) {
  if (owner->is_produced() ||
      PyType_IsSubtype(owner->type, PyDescr_TYPE(descriptor->object.get())) == 0 ||
      !(accepts(descriptor, value) ||
        (owner->is_virtual(ObjectKind::Function) && is_part_of_function(descriptor, value))))
    return false;
  if (!value && !read_field(recording, owner, descriptor).value_or(Val())) return false;
  set_field(recording, owner, {key_of_field(recording, descriptor), descriptor, value});
  if (!owner->is_virtual())
    recording.add_effect(Effect::Kind::SetField, {descriptor, owner, value});
  if (descriptor->is("builtins:BaseException.__cause__"_object)) {
    write_field(recording, owner,
                recording.constant("builtins:BaseException.__suppress_context__"_object),
                recording.boolean(true));
  }
  return true;
}

Vals slice_parts(Recording& recording, const Val& slice) {
  return {read_field(recording, slice, "builtins:slice.start"_object),
          read_field(recording, slice, "builtins:slice.stop"_object),
          read_field(recording, slice, "builtins:slice.step"_object)};
}

Val read_cell(Recording& recording, const Val& cell) {
  return cell->is_virtual() ? cell->items()[0]
                            : recording.load_word(cell, offsetof(PyCellObject, ob_ref));
}

void write_cell(Recording& recording, const Val& cell, const Val& value) {
  if (cell->is_virtual()) {
    cell->items()[0] = value;
    return;
  }
  set_field(recording, cell, {offsetof(PyCellObject, ob_ref), {}, value});
  recording.add_effect(Effect::Kind::SetCell, {cell, value});
}

Val function_part(Recording& recording, const Val& function, FunctionPart part) {
  if (function->is_virtual()) return function->items()[part];
  constexpr int64_t kOffsets[kFunctionParts] = {offsetof(PyFunctionObject, func_code),
                                                offsetof(PyFunctionObject, func_globals),
                                                offsetof(PyFunctionObject, func_builtins),
                                                offsetof(PyFunctionObject, func_defaults),
                                                offsetof(PyFunctionObject, func_kwdefaults),
                                                offsetof(PyFunctionObject, func_closure),
                                                kAnnotationsOffset};
  if (part != kCode) return recording.load_word(function, kOffsets[part]);
  PyObject* code = PyFunction_GET_CODE(function->object.get());
  if (!is_prelude(PyFunction_GET_GLOBALS(function->object.get())) &&
      !std::exchange(function->as<OpaqueValue>().has_guarded_definition, true)) {
    recording.hold(code);
    recording.guard(Check::Kind::WordIs, function, kOffsets[kCode], code);
  }
  return recording.constant(code);
}

Val instance_dict(Recording& recording, const Val& owner) {
  if (owner->category == Category::Scalar) return {};
  Val& attributes = owner->as<ObjectValue>().attributes;
  const bool is_made = owner->is_produced() && owner->as<TensorValue>().recipe;
  if (attributes || (owner->is_produced() && !is_made) || !can_have_instance_dict(owner->type))
    return attributes;
  if (owner->is_virtual() || is_made) return attributes = new_dict(recording);
  if (auto* tensor = owner->if_is<TensorValue>();
      tensor != nullptr && !has_instance_dict(tensor->object.get())) {
    if (!std::exchange(tensor->has_guarded_lack_of_dict, true))
      recording.guard(Check::Kind::NoInstanceDict, owner);
    return {};
  }
  return attributes = recording.load_instance_dict(owner);
}

}  // namespace firesteel
