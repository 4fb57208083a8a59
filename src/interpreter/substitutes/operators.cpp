// Arithmetic, comparison and subscripts: which special methods are tried, and in which order.
#include <functional>

#include "interpreter/containers.h"
#include "interpreter/folding.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

struct Attempt {
  Val method;
  Val self, other;
};

template <Literal Name>
PyObject* special_name(std::string_view prefix) {
  static std::unordered_map<std::string_view, PyObject*> names;
  PyObject*& name = names[prefix];
  if (name == nullptr)
    name = PyUnicode_InternFromString(("__" + std::string(prefix) + Name.text + "__").c_str());
  return name;
}

bool is_tensor_method(const Val& method) {
  return method->fixed && owner_of(method->object.get()) == "torch._C:TensorBase"_object;
}

// Whether a tensor's method is sure not to answer NotImplemented.
bool is_bound_to_answer(const Attempt& attempt) {
  if (!is_tensor_method(attempt.method)) return false;
  const bool is_number =
      attempt.other->type == &PyLong_Type || attempt.other->type == &PyFloat_Type;
  return attempt.other->category == Category::Tensor ||
         (is_number && !text_of(PyDescr_NAME(attempt.method->object.get())).ends_with("matmul__"));
}

// `+` and `*` of a built-in sequence, which come after all numeric methods and never decline.
bool is_sequence_method(const Val& method) {
  const void* slot = wrapped_slot(method);
  const PySequenceMethods* methods =
      slot == nullptr ? nullptr : PyDescr_TYPE(method->object.get())->tp_as_sequence;
  return methods != nullptr && (slot == reinterpret_cast<void*>(methods->sq_concat) ||
                                slot == reinterpret_cast<void*>(methods->sq_repeat) ||
                                slot == reinterpret_cast<void*>(methods->sq_inplace_concat) ||
                                slot == reinterpret_cast<void*>(methods->sq_inplace_repeat));
}

// Whether a C method of a number or a string is sure to answer NotImplemented.
bool is_bound_to_decline(const Attempt& attempt) {
  if (wrapped_slot(attempt.method) == nullptr || attempt.self->category != Category::Scalar ||
      attempt.other->category == Category::Scalar)
    return false;
  const bool formats =
      text_of(PyDescr_NAME(attempt.method->object.get())) == "__mod__" &&
      (attempt.self->type == &PyUnicode_Type || attempt.self->type == &PyBytes_Type);
  if (formats || is_sequence_method(attempt.method)) return false;
  const bool of_numpy = std::string_view(attempt.self->type->tp_name).starts_with("numpy.");
  return of_numpy ? attempt.other->category == Category::Tensor
                  : builtin_base(attempt.other->type) == &PyBaseObject_Type ||
                        attempt.other->category != Category::Opaque;
}

bool is_understood(const Val& method) {
  if (method->type == &PyFunction_Type) return true;
  return method->fixed && (find_substitute(method->object.get()) != nullptr ||
                           kind_of_builtin(method->object.get()) != CallKind::Residual);
}

// Calls the methods until one answers. If none does, `otherwise` is the result or an error's text.
bool try_in_turn(Interpreter& vm, const Call& call, std::vector<Attempt> attempts,
                 const std::function<Val()>& otherwise) {
  std::erase_if(attempts, [](const Attempt& attempt) {
    return !attempt.method || is_bound_to_decline(attempt);
  });
  std::stable_partition(attempts.begin(), attempts.end(),
                        [](const Attempt& attempt) { return !is_sequence_method(attempt.method); });
  if (!attempts.empty() && is_bound_to_answer(attempts[0]))
    return vm.call(attempts[0].method, {attempts[0].self, attempts[0].other});
  // The operator and the method word a bad count of repetitions differently.
  if (!attempts.empty() && is_sequence_method(attempts[0].method) &&
      attempts[0].other->type != &PyLong_Type &&
      text_of(PyDescr_NAME(attempts[0].method->object.get())).ends_with("mul__")) {
    return vm.call_directly(call);
  }
  if (!std::ranges::all_of(attempts, is_understood, &Attempt::method))
    return vm.call_residual(call);
  Vals list;
  for (const Attempt& attempt : attempts)
    list.push_back(vm.recording.tuple({attempt.method, attempt.self, attempt.other}));
  return vm.call(prelude<"first_implemented">(),
                 {vm.recording.tuple(std::move(list)), otherwise()});
}

std::string operand_types(const Call& call) {
  return "'" + std::string(call[0]->type->tp_name) + "' and '" + call[1]->type->tp_name + "'";
}

bool is_mutable_container(const Val& value) {
  return value->category == Category::List || value->category == Category::Dict ||
         value->category == Category::Set;
}

bool binary(Interpreter& vm, const Call& call, PyObject* name, PyObject* reflected,
            PyObject* in_place, const std::string& symbol) {
  if (!call.takes(2)) return vm.call_directly(call);
  const Val &a = call[0], &b = call[1];
  Recording& recording = vm.recording;
  const bool may_fold = a->category != Category::Tensor && b->category != Category::Tensor &&
                        a->category != Category::List &&
                        !(in_place != nullptr && is_mutable_container(a));
  if (may_fold && try_fold(vm, call)) return true;

  const Attempt left = {recording.lookup(a->type, name), a, b};
  const Attempt right = {a->type == b->type ? Val() : recording.lookup(b->type, reflected), b, a};
  const bool right_first = right.method && recording.is_subtype(b->type, a->type) &&
                           right.method != recording.lookup(a->type, reflected);
  std::vector<Attempt> attempts = {right_first ? right : left, right_first ? left : right};
  if (in_place != nullptr)
    attempts.insert(attempts.begin(), {recording.lookup(a->type, in_place), a, b});
  return try_in_turn(vm, call, std::move(attempts), [&] {
    return recording.string("unsupported operand type(s) for " + symbol + ": " +
                            operand_types(call));
  });
}

template <Literal Name, Literal Symbol>
bool arithmetic(Interpreter& vm, const Call& call) {
  static const std::string symbol = std::string(Symbol.text) == "**" ? "** or pow()" : Symbol.text;
  return binary(vm, call, special_name<Name>(""), special_name<Name>("r"), nullptr, symbol);
}

template <Literal Name, Literal Symbol>
bool arithmetic_in_place(Interpreter& vm, const Call& call) {
  static const std::string symbol = std::string(Symbol.text) + "=";
  return binary(vm, call, special_name<Name>(""), special_name<Name>("r"), special_name<Name>("i"),
                symbol);
}

bool power(Interpreter& vm, const Call& call) {
  return call.takes(2) && arithmetic<"pow", "**">(vm, call);
}

bool compare(Interpreter& vm, const Call& call, PyObject* name, PyObject* reflected,
             std::string_view symbol) {
  if (!call.takes(2)) return vm.call_directly(call);
  const Val &a = call[0], &b = call[1];
  Recording& recording = vm.recording;
  const bool is_equality = symbol == "==" || symbol == "!=";
  if (is_equality && a->is_made_by("builtins:id"_object) && b->is_made_by("builtins:id"_object)) {
    return vm.give(recording.boolean(are_identical(recording, a->items()[1], b->items()[1]) ==
                                     (symbol == "==")));
  }
  // Comparing a container with None need not load it.
  if (a->category == b->category && a->category != Category::Tensor && try_fold(vm, call))
    return true;
  const Attempt left = {recording.lookup(a->type, name), a, b},
                right = {recording.lookup(b->type, reflected), b, a};
  const bool right_first = a->type != b->type && recording.is_subtype(b->type, a->type);
  return try_in_turn(vm, call, {right_first ? right : left, right_first ? left : right}, [&] {
    if (!is_equality)
      return recording.string("'" + std::string(symbol) + "' not supported between instances of " +
                              operand_types(call));
    return recording.tuple({a, b, recording.boolean(symbol == "==")});
  });
}

template <Literal Name, Literal Reflected, Literal Symbol>
bool comparison(Interpreter& vm, const Call& call) {
  return compare(vm, call, special_name<Name>(""), special_name<Reflected>(""), Symbol.text);
}

bool identity_equals(Interpreter& vm, const Call& call) {
  return call.takes(2) &&
         vm.give(vm.recording.constant(
             are_identical(vm.recording, call[0], call[1]) ? Py_True : Py_NotImplemented));
}

bool not_implemented(Interpreter& vm, const Call& call) {
  return call.takes(2) && vm.give(vm.recording.constant(Py_NotImplemented));
}

template <bool Same>
bool identity(Interpreter& vm, const Call& call) {
  return call.takes(2) &&
         vm.give(vm.recording.boolean(are_identical(vm.recording, call[0], call[1]) == Same));
}

// An operator that is one special method of its first operand.
template <Literal Name, size_t Count>
bool by_special_method(Interpreter& vm, const Call& call) {
  if (!call.takes(Count)) return vm.call_directly(call);
  if (call[0]->category == Category::Scalar && try_fold(vm, call)) return true;
  if (call[0]->type == &PyBool_Type) return vm.call_directly(call);
  const Val method = vm.recording.lookup(call[0]->type, special_name<Name>(""));
  return method ? call_special(vm, method,
                               {call[0], {call.arguments.begin() + 1, call.arguments.end()}})
                : vm.call_directly(call);
}

bool get_item(Interpreter& vm, const Call& call) {
  if (call.takes(2) && as_class(call[0]) != nullptr &&
      !vm.recording.lookup(call[0]->type, "__getitem__"_id)) {
    if (!call[0]->weak && try_fold(vm, call)) return true;
    if (vm.recording.lookup(as_class(call[0]), "__class_getitem__"_id))
      return in_prelude<"subscript_class">(vm, call);
  }
  return by_special_method<"getitem", 2>(vm, call);
}

bool contains(Interpreter& vm, const Call& call) {
  if (!call.takes(2)) return vm.call_directly(call);
  const Val method = vm.recording.lookup(call[0]->type, "__contains__"_id);
  if (!method) return in_prelude<"contains_by_iteration">(vm, call);
  return wrapped_slot(method) != nullptr || method->type == &PyMethodDescr_Type
             ? vm.call(method, call.arguments)
             : in_prelude<"contains_by_method">(vm, call);
}

}  // namespace

void add_operator_substitutes(SubstituteTable& table) {
#define FIRESTEEL_OPERATOR(name, method, symbol)                     \
  table.add(object_of(Intrinsic::name), arithmetic<method, symbol>); \
  table.add(object_of(Intrinsic::name##InPlace), arithmetic_in_place<method, symbol>);
  FIRESTEEL_BINARY_OPERATORS(FIRESTEEL_OPERATOR)
#undef FIRESTEEL_OPERATOR
#define FIRESTEEL_COMPARISON(name, method, reflected, symbol) \
  table.add(object_of(Intrinsic::name), comparison<method, reflected, symbol>);
  FIRESTEEL_COMPARISONS(FIRESTEEL_COMPARISON)
#undef FIRESTEEL_COMPARISON
  table.add("builtins:", "pow", power);
  table.add("builtins:", "divmod", arithmetic<"divmod", "divmod()">);
  table.add("builtins:", "abs", by_special_method<"abs", 1>);
  table.add("builtins:", "object.__eq__", identity_equals);
  table.add("builtins:", "object.__ne__", in_prelude<"not_equal">);
  table.add("builtins:object.", "__lt__ __le__ __gt__ __ge__", not_implemented);
  table.add("operator:", "abs", by_special_method<"abs", 1>);
  table.add("operator:", "neg", by_special_method<"neg", 1>);
  table.add("operator:", "pos", by_special_method<"pos", 1>);
  table.add("operator:", "invert", by_special_method<"invert", 1>);
  table.add("operator:", "getitem", get_item);
  table.add("operator:", "setitem", by_special_method<"setitem", 3>);
  table.add("operator:", "delitem", by_special_method<"delitem", 2>);
  table.add("operator:", "contains", contains);
  table.add("operator:", "is_", identity<true>);
  table.add("operator:", "is_not", identity<false>);
  table.add("operator:", "call", in_prelude<"entry">);
}

}  // namespace firesteel
