#include "interpreter/folding.h"

#include "bytecode/code.h"
#include "bytecode/eval_loop.h"
#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/purity.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

// Deeper data is taken for a cycle.
constexpr int kDeepest = 24;

bool is_keys_view(const Val& value) {
  return value->type == &PyDictKeys_Type && viewed_dict(value);
}

bool is_foldable_container(PyTypeObject* type) {
  return type == &PyTuple_Type || type == &PyList_Type || type == &PyDict_Type ||
         type == &PySet_Type || type == &PyFrozenSet_Type || as_object(type) == "torch:Size"_object;
}

bool is_class_or_member(PyObject* object) {
  return PyType_Check(object) ||
         PyType_IsSubtype(Py_TYPE(object), as_type("enum:Enum"_object)) != 0;
}

bool is_constant_expression(PyTypeObject* type) {
  return type == &PySlice_Type || type == &Py_GenericAliasType ||
         as_object(type) == "types:UnionType"_object ||
         as_object(type) == "_collections_abc:_CallableGenericAlias"_object;
}

void inspect_scalar(Recording& recording, const Val& value, Foldability& found) {
  found.holds_numpy |= is_numpy_scalar(value->type);
  // The least limit that a program can set on converting between ints and text.
  constexpr Py_ssize_t kDigits = 640;
  PyObject* object = value->object.get();
  const bool is_long = PyLong_Check(object) ? _PyLong_NumBits(object) > 3 * kDigits
                       : PyUnicode_Check(object) || PyBytes_Check(object)
                           ? PyObject_Size(object) > kDigits
                           : false;
  if (is_long && !value->is_varying())
    recording.fix(recording.compute("sys:get_int_max_str_digits"_object, {}));
}

void inspect(Recording& recording, const Val& value, int depth, Foldability& found) {
  if (!found.foldable) return;
  found.varying |= value->is_varying();
  if (value->category == Category::Scalar) return inspect_scalar(recording, value, found);
  if (value->fixed && is_constant_expression(value->type)) return;
  if (value->fixed && is_class_or_member(value->object.get())) {
    const Behaviour behaviour = behaviour_of(recording, value);
    found.holds_own_code |= behaviour == Behaviour::Own;
    found.holds_own_text |= behaviour == Behaviour::OwnText;
    return;
  }
  if (is_bulk(recording, value)) {
    found.bulk = true;
    return;
  }
  if (value->type == &PySlice_Type) {
    for (const Val& part : slice_parts(recording, value))
      inspect(recording, part, depth + 1, found);
    return;
  }
  const bool keys_only = is_keys_view(value);
  const Val container = keys_only ? viewed_dict(value) : value;
  found.foldable = depth < kDeepest && (keys_only || is_foldable_container(value->type)) &&
                   complete(recording, container);
  if (!found.foldable) return;
  found.holds_mutable |= depth > 0 && container->category != Category::Tuple;
  found.dirty |= container->is_dirty();
  if (container->is_sequence()) {
    for (const Val& item : container->items()) inspect(recording, item, depth + 1, found);
    return;
  }
  for (const Table::Entry& entry : entries_of(container)) {
    inspect(recording, entry.key, depth + 1, found);
    if (!keys_only) inspect(recording, entry.value, depth + 1, found);
  }
}

bool is_of_numpy(PyObject* callee) {
  return std::string_view((PyType_Check(callee) ? as_type(callee) : Py_TYPE(callee))->tp_name)
      .starts_with("numpy.");
}

}  // namespace

Call strictly(Recording& recording, Call call) {
  call.arguments.insert(call.arguments.begin(), call.callee);
  call.callee = recording.constant(FIRESTEEL_PRELUDE "call_numpy_strictly"_object);
  return call;
}

Val viewed_dict(const Val& value) {
  const bool is_view = PyType_IsSubtype(value->type, &PyDictKeys_Type) != 0 ||
                       PyType_IsSubtype(value->type, &PyDictValues_Type) != 0 ||
                       PyType_IsSubtype(value->type, &PyDictItems_Type) != 0;
  return is_view && value->is_virtual(ObjectKind::Made) ? value->items()[1] : Val();
}

Foldability foldability_of(Recording& recording, std::span<const Val> values) {
  Foldability found;
  for (const Val& value : values) inspect(recording, value, 0, found);
  found.foldable &= !found.bulk && !found.holds_own_code;
  return found;
}

Ref Peek::object(const Val& value) {
  if (const auto found = copies_.find(value.get()); found != copies_.end()) return found->second;
  const bool by_content = externals_ == Externals::Copied && value->is_complete() &&
                          !value->fixed && value->category != Category::Set;
  Ref result = value->is_virtual() || by_content ? copy(value) : value->object;
  if (value->category != Category::Scalar) {
    copies_.emplace(value.get(), result);
    values_.emplace(result.get(), std::pair(result, value));
  }
  return result;
}

Ref Peek::copy(const Val& value) {
  if (value->category == Category::Tuple) return make_tuple(value->type, objects(value->items()));
  if (value->category == Category::List)
    return checked(PySequence_List(make_tuple(&PyTuple_Type, objects(value->items())).get()));
  if (const bool keys_only = is_keys_view(value); keys_only || value->category == Category::Dict) {
    Ref dict = checked(PyDict_New());
    for (const Table::Entry& entry : entries_of(keys_only ? viewed_dict(value) : value)) {
      checked(PyDict_SetItem(dict.get(), object(entry.key).get(),
                             keys_only ? Py_None : object(entry.value).get()));
    }
    return keys_only ? checked(PyObject_CallMethodNoArgs(dict.get(), "keys"_id)) : dict;
  }
  // Only its class is asked for.
  if (value->is_virtual(ObjectKind::Instance)) return checked(PyType_GenericAlloc(value->type, 0));
  const std::vector<Ref> parts = objects(value->items());
  if (value->category != Category::Set)
    return checked(
        PyObject_Vectorcall(parts[0].get(), as_arguments(&parts[1]), parts.size() - 1, nullptr));
  Ref set = checked(PyObject_Call(parts[0].get(), parts[1].get(), nullptr));
  for (size_t i = 2; i < parts.size(); i += 2)
    checked(PyObject_CallFunctionObjArgs(parts[i].get(), set.get(), parts[i + 1].get(), nullptr));
  return set;
}

std::vector<Ref> Peek::objects(std::span<const Val> values) {
  std::vector<Ref> result;
  result.reserve(values.size());
  for (const Val& value : values) result.push_back(object(value));
  return result;
}

Ref Peek::call(const Call& call) {
  const std::vector<Ref> arguments = objects(call.arguments);
  return Ref::steal(PyObject_Vectorcall(call.callee->object.get(), as_arguments(arguments.data()),
                                        call.positional(), call.keywords.get()));
}

Ref Peek::ask(const Call& question) {
  return call_despite_signals([&] { return call(question); });
}

Val Peek::adopt(PyObject* result) {
  if (const auto found = values_.find(result); found != values_.end()) return found->second.second;
  PyTypeObject* type = Py_TYPE(result);
  if (is_value_type(type) || is_class_or_member(result) || is_constant_expression(type) ||
      type == &PyFrozenSet_Type)
    return recording_.constant(result);
  if (type == &PyDict_Type) {
    Val dict = new_dict(recording_);
    PyObject *key = nullptr, *item = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(result, &position, &key, &item) != 0;) {
      const Val key_value = adopt(key), item_value = adopt(item);
      const std::optional<Key> understood =
          key_value && item_value ? key_of(recording_, key_value) : std::nullopt;
      if (!understood) return {};
      set_entry(recording_, dict, *understood, item_value);
    }
    return dict;
  }
  if (!(is_foldable_container(type) || is_named_results(type)) || type == &PySet_Type) return {};
  Vals items;
  for (Py_ssize_t i = 0; i < Py_SIZE(result); ++i) {
    if (!items.emplace_back(adopt(PySequence_Fast_GET_ITEM(result, i)))) return {};
  }
  return recording_.make(type == &PyList_Type ? ObjectKind::List : ObjectKind::Tuple, type,
                         std::move(items));
}

Val fold(Recording& recording, const Call& call, FoldFailure* failure) {
  FoldFailure ignored{};
  FoldFailure& why = failure != nullptr ? *failure : ignored;
  why = FoldFailure::NotFoldable;
  Foldability operands;
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    if (!reads_only_builtin_value(call, i)) inspect(recording, call[i], 0, operands);
  }
  if (!operands.foldable) return {};
  const bool prints = operands.holds_own_text && (operands.holds_numpy || may_print_operands(call));
  why = FoldFailure::ReachesFurther;
  if (operands.holds_own_code || prints || reaches_beyond_operands(recording, call)) return {};
  why = FoldFailure::Bulk;
  if (operands.bulk) return {};
  if (operands.varying && operands.dirty) throw NeedsCut();
  why = FoldFailure::Raises;
  // A computed result is a copy throughout, which a mutable part would show.
  if (operands.varying)
    return operands.holds_mutable ? Val() : recording.compute(call, /*route=*/0, /*varying=*/true);
  Peek peek(recording, Peek::Externals::Copied);
  const bool is_numpy = operands.holds_numpy || is_of_numpy(call.callee->object.get());
  const Ref result = peek.ask(is_numpy ? strictly(recording, call) : call);
  PyErr_Clear();
  if (!result) return {};
  // NumPy's text follows its print options.
  if (is_numpy && (PyUnicode_Check(result.get()) || PyBytes_Check(result.get())))
    return operands.dirty ? Val() : recording.compute(call);
  why = FoldFailure::NotFoldable;
  if (Py_TYPE(result.get()) != &PySet_Type) return peek.adopt(result.get());
  if (Val operand = peek.adopt(result.get())) return operand;
  if (call.keywords) return {};
  // A recipe may hold only copies, and an external set is never copied.
  std::vector<Ref> arguments = peek.objects(call.arguments);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (call[i]->type == &PySet_Type && !call[i]->is_virtual()) return recording.compute(call);
  }
  return new_set(recording, &PySet_Type, call.callee->object.get(),
                 make_tuple(&PyTuple_Type, std::move(arguments)).get(), result.get());
}

}  // namespace firesteel
