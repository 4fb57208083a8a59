#include "interpreter/purity.h"

#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/folding.h"
#include "interpreter/protocols.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

// All that a pure built-in may call on an operand.
const std::vector<PyObject*>& special_names() {
  static const auto& names = *[] {
    auto* made = new std::vector<PyObject*>();
    const auto add = [&](const std::string& name) {
      made->push_back(PyUnicode_InternFromString(("__" + name + "__").c_str()));
    };
    for_each_word(
        "repr str format bytes hash bool len length_hint iter next reversed contains getitem "
        "getattribute eq ne lt le gt ge neg pos abs invert int float complex index round trunc "
        "floor ceil buffer",
        [&](std::string_view name) { add(std::string(name)); });
    for_each_word("add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or",
                  [&](std::string_view name) {
                    for (const char* prefix : {"", "r", "i"}) add(prefix + std::string(name));
                  });
    return made;
  }();
  return names;
}

bool is_of_enum_module(PyObject* function) {
  return PyFunction_GET_GLOBALS(function) == "enum:__dict__"_object;
}

Behaviour behaviour_of_instances(Recording& recording, PyTypeObject* type, bool is_enum) {
  // The class keeps the answer, so that each recording looks once.
  const Val owner = recording.constant(type);
  std::optional<Behaviour>& known = owner->as<ClassValue>().behaviour;
  if (known) return *known;
  Behaviour found = Behaviour::BuiltIn;
  for (PyObject* name : special_names()) {
    const Val method = recording.lookup(type, name);
    if (!method || method->is(Py_None) || owner_of(method->object.get()) != nullptr ||
        (is_enum && method->type == &PyFunction_Type && is_of_enum_module(recording.fix(method))))
      continue;
    const bool prints = is_one_of(text_of(name), "__repr__ __str__ __format__");
    found = std::max(found, prints ? Behaviour::OwnText : Behaviour::Own);
  }
  known = found;
  return found;
}

bool is_constant(PyObject* value) {
  return PyTuple_CheckExact(value) ? std::ranges::all_of(tuple_items(value), is_constant)
                                   : is_value_type(Py_TYPE(value));
}

bool has_constant_value(Recording& recording, const Val& member) {
  // The operators of flags make new members, through this.
  if (recording.is_subtype(member->type, as_type("enum:Flag"_object))) {
    const Ref make = checked(PyObject_GetAttr(as_object(member->type), "_missing_"_id));
    PyObject* function = PyMethod_Check(make.get()) ? PyMethod_GET_FUNCTION(make.get()) : nullptr;
    if (function == nullptr || !PyFunction_Check(function) || !is_of_enum_module(function))
      return false;
  }
  const Ref value = checked(PyObject_GetAttr(member->object.get(), "_value_"_id));
  return is_constant(value.get());
}

// Whether a field of a `str.format` template reads an attribute, or has the locale's format.
bool template_reads_state(std::string_view text) {
  for (size_t at = text.find('{'); at != std::string_view::npos; at = text.find('{', at + 1)) {
    if (text.substr(at).starts_with("{{")) {
      ++at;
      continue;
    }
    const std::string_view field = text.substr(at + 1, text.find('}', at) - at - 1);
    const size_t spec = field.find_first_of(":!");
    if (field.substr(0, spec).find('.') != std::string_view::npos ||
        (spec != std::string_view::npos && field.ends_with('n')))
      return true;
  }
  return false;
}

// C code handles these itself, and asks no registry.
bool is_builtin_codec_or_handler(std::string_view name) {
  std::string letters;
  for (const char c : name) {
    if (c != '-' && c != '_') letters += static_cast<char>(Py_TOLOWER(c));
  }
  return is_one_of(letters, "utf8 utf16 utf32 ascii latin1 iso88591") ||
         is_one_of(name,
                   "strict ignore replace surrogateescape backslashreplace xmlcharrefreplace");
}

}  // namespace

Behaviour behaviour_of(Recording& recording, const Val& value) {
  PyTypeObject* type = as_class(value);
  if (type == nullptr) {
    return has_constant_value(recording, value)
               ? behaviour_of_instances(recording, value->type, true)
               : Behaviour::Own;
  }
  if (value->weak) {
    // What `repr` shows.
    recording.lookup(type, "__module__"_id);
    recording.fix(recording.load_word(value, offsetof(PyHeapTypeObject, ht_qualname)));
  }
  return value->type == &PyType_Type ? Behaviour::BuiltIn
                                     : behaviour_of_instances(recording, value->type, false);
}

bool may_print_operands(const Call& call) {
  const std::string name = name_of(call.callee->object.get());
  return is_one_of(std::string_view(name).substr(name.rfind('.') + 1),
                   "str repr ascii format format_map mod imod __mod__ __rmod__ __str__ __repr__ "
                   "__format__");
}

bool is_enum_with_builtin_value(const Val& value) {
  PyObject* object = value->object.get();
  return value->fixed && PyType_IsSubtype(value->type, as_type("enum:Enum"_object)) != 0 &&
         (PyLong_Check(object) || PyFloat_Check(object) || PyUnicode_Check(object));
}

bool reads_only_builtin_value(const Call& call, size_t argument) {
  if (!is_enum_with_builtin_value(call[argument])) return false;
  // A string's `*` and `[]` ask for an index.
  const bool is_operator =
      call.callee->type == &PyWrapperDescr_Type &&
      (argument == 0 || PyDescr_TYPE(call.callee->object.get()) != &PyUnicode_Type ||
       !is_one_of(text_of(PyDescr_NAME(call.callee->object.get())),
                  "__mul__ __rmul__ __getitem__"));
  if (!is_operator && (argument > 0 || call.callee->type != &PyMethodDescr_Type)) return false;
  PyObject* callee = call.callee->object.get();
  PyTypeObject* owner = PyDescr_TYPE(callee);
  const bool takes_it_as_it_is = PyUnicode_Check(call[argument]->object.get())
                                     ? owner == &PyUnicode_Type
                                     : owner == &PyLong_Type || owner == &PyFloat_Type;
  return takes_it_as_it_is &&
         !is_one_of(text_of(PyDescr_NAME(callee)),
                    "__mod__ __rmod__ __format__ __getattribute__ format format_map");
}

bool reaches_beyond_operands(Recording& recording, const Call& call) {
  const auto is_any = [&](std::initializer_list<PyObject*> callees) {
    return std::ranges::find(callees, call.callee->object.get()) != callees.end();
  };
  const auto any_text = [&](size_t first, size_t last, auto test) {
    for (size_t i = first; i < std::min(last, call.arguments.size()); ++i) {
      if (call[i]->object && PyUnicode_Check(call[i]->object.get()) &&
          test(text_of(recording.fix(call[i]))))
        return true;
    }
    return false;
  };
  if (is_any({"builtins:str.format"_object, "builtins:str.format_map"_object}))
    return any_text(0, 1, template_reads_state);
  if (is_any({"builtins:format"_object, "builtins:int.__format__"_object,
              "builtins:float.__format__"_object, "builtins:complex.__format__"_object}))
    return any_text(1, 2, [](std::string_view spec) { return spec.ends_with('n'); });
  if (is_any({"builtins:str.encode"_object, "builtins:bytes.decode"_object, "builtins:str"_object,
              "builtins:bytes"_object}))
    return any_text(1, 3, [](std::string_view name) { return !is_builtin_codec_or_handler(name); });
  // These call a class that they are given.
  if (is_any({"re:Pattern.sub"_object, "re:Pattern.subn"_object}) ||
      (call.keywords &&
       is_any({"builtins:min"_object, "builtins:max"_object, "builtins:sorted"_object})))
    return std::ranges::any_of(call.arguments, [](const Val& v) { return v->weak; });
  // These warn.
  if (is_any({"operator:invert"_object, "operator:inv"_object, "builtins:bool.__invert__"_object}))
    return call.takes(1) && call[0]->type == &PyBool_Type;
  return is_any({"builtins:bool"_object, "operator:truth"_object, "operator:not_"_object,
                 "builtins:str.splitlines"_object, "builtins:bytes.splitlines"_object}) &&
         !call.arguments.empty() && call.arguments.back()->is(Py_NotImplemented);
}

}  // namespace firesteel
