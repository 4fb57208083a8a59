#include "report/spelling.h"
// After Python.h.
#include <structmember.h>

#include "bytecode/code.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

using enum Check::Kind;

constexpr int64_t kCodeOffset = offsetof(PyFunctionObject, func_code);

std::string comparison(const std::string& subject, const std::string& value) {
  const bool is_singleton = value == "True" || value == "False" || value == "None" ||
                            (value.starts_with("torch.") && !value.ends_with(')'));
  return subject + (is_singleton ? " is " : " == ") + value;
}

std::string field_name(PyTypeObject* type, int64_t offset) {
  if (type == &PyFunction_Type && offset == offsetof(PyFunctionObject, func_defaults))
    return "__defaults__";
  if (type == &PyFunction_Type && offset == offsetof(PyFunctionObject, func_kwdefaults))
    return "__kwdefaults__";
  if (type == &PyCell_Type) return "cell_contents";
  if (PyType_IsSubtype(type, &PyCFunction_Type) != 0) return "__self__";
  for (; type != nullptr; type = type->tp_base) {
    for (const PyMemberDef* member = type->tp_members; member != nullptr && member->name != nullptr;
         ++member) {
      if (member->offset == offset) return member->name;
    }
  }
  return {};
}

std::string_view symbol_of(std::string_view function) {
#define FIRESTEEL_OPERATOR(name, method, symbol) \
  {method, symbol}, {method "_", symbol}, {"i" method, symbol},
#define FIRESTEEL_COMPARISON(name, method, reflection, symbol) {method, symbol},
  constexpr std::pair<std::string_view, std::string_view> kSymbols[] = {FIRESTEEL_BINARY_OPERATORS(
      FIRESTEEL_OPERATOR) FIRESTEEL_COMPARISONS(FIRESTEEL_COMPARISON){"is_", "is"}};
  function = function.substr(function.rfind('.') + 1);
  if (function.size() > 4 && function.starts_with("__"))
    function = function.substr(2, function.size() - 4);
  for (const auto& [name, symbol] : kSymbols) {
    if (name == function) return symbol;
  }
  return {};
}

// A name is made of earlier ones, so without a bound they could double with each load.
std::string shortened(const std::string& text) {
  constexpr size_t kLongest = 240;
  return text.size() <= kLongest ? text : "..." + text.substr(text.size() - kLongest);
}

}  // namespace

Speller::Speller(const Segment& segment, std::span<const std::string> parameters)
    : segment_(segment), names_(segment.register_count, Name{"<a value>"}) {
  name_inputs(parameters);
  for (const Check& check : segment.checks.sequence) follow(check);
}

void Speller::name_inputs(std::span<const std::string> parameters) {
  const Snapshot& snapshot = segment_.notes.start->snapshot;
  const auto inputs = static_cast<size_t>(segment_.notes.inputs);
  if (snapshot.frames.empty()) {
    const std::span<PyObject* const> keywords = tuple_items(snapshot.keywords.get());
    const size_t positional = inputs - keywords.size();
    static const std::string kCallback = "<the callback>";
    if (snapshot.is_callback) parameters = {&kCallback, 1};
    for (size_t i = 0; i < inputs; ++i) {
      names_[i].text = i >= positional ? std::string(text_of(keywords[i - positional]))
                       : i < parameters.size()
                           ? parameters[i]
                           : "args[" + std::to_string(i - parameters.size()) + "]";
    }
    return;
  }
  if (snapshot.awaits_result) names_[inputs - 1].text = "<the result>";
  // An inner frame's name for a value is the nearer one.
  for (const FrameSnapshot& frame : snapshot.frames) {
    PyObject* code = snapshot.blueprint.constants[frame.slots[kFrameCode].index].get();
    const std::vector<Ref>& variables = decode(code).variable_names;
    for (size_t i = 0; i < std::min(frame.slots.size(), kFrameHeader + variables.size()); ++i) {
      if (frame.slots[i].kind != Operand::Kind::Register) continue;
      Name& name = names_[frame.slots[i].index];
      if (i == kFrameGlobals) {
        name = {"globals()", Role::Variables};
      } else if (i == kFrameFunction) {
        name.text = text_of(reinterpret_cast<PyCodeObject*>(code)->co_qualname);
      } else if (i >= kFrameHeader && (is_users(code) || name.text.starts_with('<'))) {
        name.text = text_of(variables[i - kFrameHeader].get());
        if (decode(code).variables[i - kFrameHeader] != Variable::Local) name.owner = name.text;
      }
    }
  }
}

Speller::Name Speller::word_of(const Name& subject, int64_t offset) {
  if (subject.type == as_object(&PyCell_Type) && !subject.owner.empty()) return {subject.owner};
  const std::string field =
      subject.type == nullptr ? "" : field_name(as_type(subject.type), offset);
  if (field.empty() && offset == offsetof(PyTypeObject, tp_dict))
    return {"vars(" + subject.text + ")", Role::Attributes, subject.text};
  // All that is left is the referent of a weak reference.
  Name name = {subject.text + (field.empty() ? "()" : "." + field)};
  if (field == "__globals__" || field == "__builtins__") name.role = Role::Variables;
  if (field == "__closure__") name = {.text = name.text, .role = Role::Cells, .code = subject.code};
  return name;
}

void Speller::follow(const Check& check) {
  Name none;
  Name& subject = check.subject < 0 ? none : names_[check.subject];
  Name out;
  const std::string number = std::to_string(check.number);
  switch (check.kind) {
    case TypeIs:
    case TypeIsWeak:
      if (PyType_Check(expected_by(check))) subject.type = expected_by(check);
      return;
    case WordIs:
      if (subject.type == as_object(&PyFunction_Type) && check.number == kCodeOffset)
        subject.code = check.object;
      return;
    case Check::Kind::Probe: return follow(segment_.checks.probes[check.number], subject);
    case LoadConstant:
    case LoadWeak: {
      PyObject* object = expected_by(check);
      out = {.text = object == PyImport_GetModuleDict() ? "sys.modules" : spell_value(object),
             .type = as_object(Py_TYPE(object))};
      break;
    }
    case LoadWord: out = word_of(subject, check.number); break;
    case LoadItem:
      out.text = subject.text + "[" + number + "]";
      if (subject.role == Role::Cells && subject.code != nullptr) {
        const auto free = reinterpret_cast<PyCodeObject*>(subject.code)->co_nfreevars;
        out.owner = text_of(decode(subject.code).variable_names.end()[check.number - free].get());
      }
      break;
    case LoadInstanceDict:
      out = {"vars(" + subject.text + ")", Role::Attributes, subject.text};
      break;
    case LoadSize: out.text = subject.text + ".shape[" + number + "]"; break;
    case LoadPlannedSize: out.text = "<a computed size>"; break;
    case LoadThrough:
      out.text = subject.text + "." + std::string(text_of(PyDescr_NAME(check.object)));
      break;
    case Compute: out.text = spell(segment_.checks.computations[check.number]); break;
    default: return;
  }
  out.text = shortened(out.text);
  names_[check.out] = std::move(out);
}

void Speller::follow(const firesteel::Probe& probe, const Name& subject) {
  for (const Probe::Entry& entry : probe.entries) {
    Name& out = names_[entry.out];
    if (probe.kind == Probe::Kind::Keys) {
      out.text =
          "list(" + subject.text + ")[" + std::to_string(&entry - probe.entries.data()) + "]";
      continue;
    }
    const std::string key = spell_value(entry.key);
    const std::string word(PyUnicode_Check(entry.key) ? text_of(entry.key) : "");
    const bool is_name = !word.empty() && PyUnicode_IsIdentifier(entry.key) == 1;
    const bool is_position =
        !word.empty() && word.find_first_not_of("0123456789") == std::string::npos;
    out.absence = key + " not in " + subject.text;
    out.text = subject.text + "[" + key + "]";
    if (probe.kind == Probe::Kind::Attributes) {
      out = {.text = subject.text + "." + word,
             .absence = "not hasattr(" + subject.text + ", " + key + ")"};
    } else if (subject.role == Role::Variables && is_name) {
      out.text = word;
    } else if (subject.role == Role::Attributes && (is_name || is_position)) {
      out.text = subject.owner + (is_name ? "." + word : "[" + word + "]");
      // A module shows what these hold as its own attributes.
      if (is_one_of(word, "_modules _parameters _buffers")) {
        out.role = Role::Attributes;
        out.owner = subject.owner;
      }
    }
    out.text = shortened(out.text);
  }
  for (const Check& guard : probe.on_change) follow(guard);
}

std::string Speller::spell(Operand operand, int depth) const {
  if (operand.kind == Operand::Kind::Register) return names_[operand.index].text;
  if (operand.kind == Operand::Kind::Constant)
    return spell_value(segment_.blueprint.constants[operand.index].get());
  if (operand.kind == Operand::Kind::Null || depth > 2) return "...";
  const ObjectPlan& object = segment_.blueprint.objects[operand.index];
  if (object.kind != ObjectKind::Tuple && object.kind != ObjectKind::List) return "...";
  std::string text;
  for (const Operand item : object.items)
    text += (text.empty() ? "" : ", ") + spell(item, depth + 1);
  return object.kind == ObjectKind::List ? "[" + text + "]"
                                         : "(" + text + (object.items.size() == 1 ? ",)" : ")");
}

std::string Speller::spell(const Invocation& call) const {
  const std::string callee = spell(call.callable);
  if (const std::string_view symbol = symbol_of(callee);
      !symbol.empty() && call.arguments.size() == 2)
    return "(" + spell(call.arguments[0]) + " " + std::string(symbol) + " " +
           spell(call.arguments[1]) + ")";
  const std::span<PyObject* const> keywords = tuple_items(call.keywords.get());
  std::string text;
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    const size_t from_end = call.arguments.size() - i;
    if (i > 0) text += ", ";
    if (from_end <= keywords.size())
      text += std::string(text_of(keywords[keywords.size() - from_end])) + "=";
    text += spell(call.arguments[i]);
  }
  return callee + "(" + text + ")";
}

// Empty for a check that only loads.
std::string Speller::spell(const Check& guard) const {
  if (guard.subject < 0) return {};
  const Name& subject = names_[guard.subject];
  switch (guard.kind) {
    case Absent: return subject.absence.empty() ? subject.text + " is None" : subject.absence;
    case TypeIs:
    case TypeIsWeak: return "type(" + subject.text + ") is " + spell_expected(guard);
    case Is:
    case IsWeak: return subject.text + " is " + spell_expected(guard);
    case IsRegister:
      return subject.text == names_[guard.number].text
                 ? ""
                 : subject.text + " is " + names_[guard.number].text;
    case Equals: return comparison(subject.text, spell_value(guard.object));
    case WordIs:
      return subject.code == guard.object
                 ? subject.text + ".__code__ is " + spell_value(guard.object)
                 : subject.text + " is <the same built-in>";
    case SizeIs: return "len(" + subject.text + ") == " + std::to_string(guard.number);
    case NotEmpty: return "len(" + subject.text + ") > 0";
    case NoInstanceDict: return "not vars(" + subject.text + ")";
    case CanLinger: return subject.text + " is <small, with no finalizer or weak reference>";
    case DiesUnnoticed: return subject.text + " is <shared, or has no finalizer or weak reference>";
    case TensorMatches: {
      std::string text;
      for (const auto& [question, answer] : segment_.checks.tensors[guard.number].facts())
        text += (text.empty() ? "" : " and ") + comparison(subject.text + question, answer);
      return text;
    }
    default: return {};
  }
}

std::vector<SpelledGuard> Speller::guards() const {
  std::vector<SpelledGuard> guards;
  const auto add = [&](const Check& check, uint16_t site) {
    if (std::string text = spell(check); !text.empty()) guards.push_back({std::move(text), site});
  };
  for (const auto& [question, answer] : segment_.checks.modes.facts())
    guards.push_back({comparison(question, answer)});
  for (const Check& check : segment_.checks.sequence) {
    add(check, check.site);
    if (check.kind != Check::Kind::Probe) continue;
    const firesteel::Probe& probe = segment_.checks.probes[check.number];
    if (probe.kind == Probe::Kind::Keys)
      add({SizeIs, check.subject, -1, static_cast<int32_t>(probe.entries.size())}, check.site);
    for (const Check& guard : probe.on_change) add(guard, guard.site);
    for (const Probe::Entry& entry : probe.entries) {
      if (entry.size >= 0) add({SizeIs, entry.out, -1, entry.size}, check.site);
    }
  }
  std::string ids;
  for (const int32_t index : segment_.checks.distinct)
    ids += (ids.empty() ? "id(" : ", id(") + names_[index].text + ")";
  if (segment_.checks.distinct.size() > 1)
    guards.push_back(
        {"len({" + shortened(ids) + "}) == " + std::to_string(segment_.checks.distinct.size())});
  return guards;
}

std::string Speller::guard_of(const Miss& miss) const {
  if (!miss.check) return miss.was.empty() ? miss.aspect : comparison(miss.aspect, miss.was);
  const Check& check = *miss.check;
  if (!miss.aspect.empty()) return comparison(names_[check.subject].text + miss.aspect, miss.was);
  if (std::string text = spell(check); !text.empty()) return text;
  if (check.kind == IsRegister) return names_[check.subject].text + " is one object throughout";
  return check.out >= 0 ? names_[check.out].text + " can be read"
                        : names_[check.subject].text + " has the same bases";
}

}  // namespace firesteel
