#include "interpreter/protocols.h"

#include "interpreter/containers.h"

namespace firesteel {

bool are_identical(Recording& recording, const Val& a, const Val& b) {
  if (a == b) return true;
  if (a->type != b->type || a->is_virtual() || b->is_virtual() || a->is_produced() ||
      b->is_produced())
    return false;
  if (a->fixed && b->fixed &&
      (a->category != Category::Scalar || (a->in_register < 0 && b->in_register < 0))) {
    return a->object.get() == b->object.get();
  }
  // Scalars and tuples are not kept to one value for each object.
  if (a->category == Category::Scalar || a->category == Category::Tuple)
    return recording.compute("operator:is_"_object, {a, b})->is(Py_True);
  recording.guard_apart(a);
  recording.guard_apart(b);
  return false;
}

Val bind_method(Recording& recording, const Val& function, const Val& self) {
  PyTypeObject* type = &PyMethod_Type;
  if (function->type == &PyWrapperDescr_Type) type = as_type("types:MethodWrapperType"_object);
  if (function->type == &PyMethodDescr_Type || function->type == &PyClassMethodDescr_Type)
    type = &PyCFunction_Type;
  return recording.make(ObjectKind::Method, type, {function, self});
}

bool add_keywords(Recording& recording, Call& call, const Val& dict) {
  if (!complete(recording, dict)) return false;
  const size_t positional = call.positional();
  std::vector<Ref> names;
  for (PyObject* name : tuple_items(call.keywords.get())) names.push_back(Ref::borrow(name));
  const auto given = std::ssize(names);
  for (const Table::Entry& entry : entries_of(dict)) {
    if (entry.key->type != &PyUnicode_Type) return false;
    const auto same = [&](const Ref& name) {
      return same_value(name.get(), entry.key->object.get());
    };
    if (const auto found = std::find_if(names.begin(), names.begin() + given, same);
        found != names.begin() + given) {
      call.arguments[positional + (found - names.begin())] = entry.value;
    } else {
      names.push_back(entry.key->object);
      call.arguments.push_back(entry.value);
    }
  }
  if (!names.empty()) call.keywords = make_tuple(&PyTuple_Type, std::move(names));
  return true;
}

Val keywords_of(Recording& recording, const Call& call) {
  Val dict = new_dict(recording);
  size_t index = call.positional();
  for (PyObject* name : tuple_items(call.keywords.get()))
    set_entry(recording, dict, name_key(recording, name), call[index++]);
  return dict;
}

std::optional<int64_t> fixed_integer(Recording& recording, const Val& value) {
  if (value->is_virtual() || !PyLong_Check(value->object.get()) ||
      !(value->category == Category::Scalar || value->fixed))
    return std::nullopt;
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(recording.fix(value), &overflow);
  return overflow == 0 && std::abs(number) < INT32_MAX ? std::optional(number) : std::nullopt;
}

PyTypeObject* as_class(const Val& value) {
  return value->fixed && PyType_Check(value->object.get()) ? as_type(value->object.get()) : nullptr;
}

void* wrapped_slot(const Val& method) {
  if (!method || method->type != &PyWrapperDescr_Type) return nullptr;
  return reinterpret_cast<PyWrapperDescrObject*>(method->object.get())->d_wrapped;
}

}  // namespace firesteel
