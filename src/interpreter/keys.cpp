#include <array>
#include <cmath>

#include "interpreter/containers.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

Ref unique_token(const Val& value) {
  Ref& token = value->as<ObjectValue>().token;
  if (!token) token = checked(PyObject_CallNoArgs(as_object(&PyBaseObject_Type)));
  return token;
}

Key identity_key(Recording& recording, const Val& value) {
  recording.guard_apart(value);
  return {value, unique_token(value), false, value->is_virtual() || value->is_produced()};
}

bool inherits(Recording& recording, const Val& value, PyObject* name, PyObject* method) {
  const Val found = recording.lookup(value->type, name);
  return found && found->object.get() == method;
}

bool compares_with_users_code(Recording& recording, const Val& member) {
  return std::ranges::any_of(std::array{"__hash__"_id, "__eq__"_id}, [&](PyObject* name) {
    const Val method = recording.lookup(member->type, name);
    return method->is(Py_None) || (method->type == &PyFunction_Type &&
                                   is_users(PyFunction_GET_CODE(recording.fix(method))));
  });
}

std::optional<Key> tuple_key(Recording& recording, const Val& tuple) {
  const bool is_like_tuple = tuple->type->tp_hash == PyTuple_Type.tp_hash &&
                             tuple->type->tp_richcompare == PyTuple_Type.tp_richcompare;
  // On Python 3.14 it has slots of its own, with the same answers.
  if (!is_like_tuple && as_object(tuple->type) != "torch:Size"_object) return std::nullopt;
  complete(recording, tuple);
  Key key = {tuple, checked(PyTuple_New(std::ssize(tuple->items())))};
  for (size_t i = 0; i < tuple->items().size(); ++i) {
    std::optional<Key> part = key_of(recording, tuple->items()[i]);
    if (!part) return std::nullopt;
    PyTuple_SET_ITEM(key.token.get(), i, part->token.release());
    key.constant &= part->constant;
    key.fresh |= part->fresh;
  }
  return key;
}

// What id() gave: equal for one object, and for no other number that a program could hold.
Key address_key(Recording& recording, const Val& address) {
  const Val& object = address->items()[1];
  const bool by_value = object->category == Category::Scalar ||
                        (object->category == Category::Tuple && !object->is_virtual());
  Key key = by_value ? Key{{}, checked(PyLong_FromVoidPtr(object->object.get())), false}
                     : identity_key(recording, object);
  return {address, checked(PyTuple_Pack(2, "builtins:id"_object, key.token.get())), false,
          key.fresh};
}

}  // namespace

std::optional<Key> key_of(Recording& recording, const Val& value) {
  if (value->category == Category::Scalar) {
    const bool hashable = PyObject_Hash(value->object.get()) != -1;
    PyErr_Clear();
    // A NaN is found only by its identity.
    if (!hashable ||
        (PyFloat_Check(value->object.get()) && std::isnan(PyFloat_AS_DOUBLE(value->object.get()))))
      return std::nullopt;
    return Key{value, Ref::borrow(recording.fix(value))};
  }
  if (value->category == Category::Tuple) return tuple_key(recording, value);
  if (value->is_made_by("builtins:id"_object)) return address_key(recording, value);
  if (value->category == Category::Tensor) return identity_key(recording, value);
  if (value->fixed && !value->weak) {
    const bool is_enum = PyType_IsSubtype(value->type, as_type("enum:Enum"_object)) != 0;
    if (is_enum && compares_with_users_code(recording, value)) return std::nullopt;
    if (is_enum || value->type == &PyFrozenSet_Type || value->type == &PyCFunction_Type ||
        as_object(value->type) == "types:MethodWrapperType"_object)
      return Key{value, value->object};
  }
  const bool by_identity =
      inherits(recording, value, "__hash__"_id, "builtins:object.__hash__"_object) &&
      inherits(recording, value, "__eq__"_id, "builtins:object.__eq__"_object);
  if (!by_identity) return std::nullopt;
  return value->fixed && !value->weak ? Key{value, value->object} : identity_key(recording, value);
}

Key name_key(Recording& recording, PyObject* name) {
  return {recording.constant(name), Ref::borrow(name)};
}

}  // namespace firesteel
