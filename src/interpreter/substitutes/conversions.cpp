// Truth, length, numbers and text of any object.
#include "interpreter/containers.h"
#include "interpreter/folding.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

bool is_container(const Val& value) {
  return value->category != Category::Opaque && value->category != Category::Scalar &&
         value->category != Category::Tensor;
}

bool truth(Interpreter& vm, const Call& call) {
  if (!call.takes(1)) return false;
  const Val& value = call[0];
  if (value->type == &PyBool_Type) return vm.give(value);
  if (value->category == Category::Scalar) return try_fold(vm, call) || vm.call_directly(call);
  if (const Val method = vm.recording.lookup(value->type, "__bool__"_id)) {
    return method->fixed ? call_special(vm, method, {value})
                         : in_prelude<"truth_by_method">(vm, call);
  }
  const Val length = vm.recording.lookup(value->type, "__len__"_id);
  if (!length) return vm.give(vm.recording.boolean(true));
  if (is_container(value) && wrapped_slot(length) != nullptr)
    return vm.give(vm.recording.boolean(!is_empty(vm.recording, value)));
  return in_prelude<"truth_by_length">(vm, call);
}

bool length(Interpreter& vm, const Call& call) {
  const Val method = call.takes(1) ? vm.recording.lookup(call[0]->type, "__len__"_id) : Val();
  if (!method) return vm.call_directly(call);
  return wrapped_slot(method) != nullptr ? vm.call(method, call.arguments)
                                         : in_prelude<"length_by_method">(vm, call);
}

bool container_length(Interpreter& vm, const Call& call) {
  return call.takes(1) && vm.give(length_of(vm.recording, call[0]));
}

// A number out of a tensor ends the graph, but runs none of the program's Python.
bool reads_tensor(const Call& call) {
  return !call.arguments.empty() && std::ranges::all_of(call.arguments, [](const Val& v) {
    return v->category == Category::Tensor || v->category == Category::Scalar ||
           is_virtual_array(v);
  });
}

bool number_of_tensor(Interpreter& vm, const Call& call) {
  return try_fold(vm, call) || (reads_tensor(call) && vm.call_directly(call));
}

// A conversion that a class may define in Python, and whose result must be of the class `Result`.
template <Literal Method, Literal Result>
bool convert(Interpreter& vm, const Call& call) {
  const bool takes_two = is_one_of(Method.text, "__format__ __round__");
  const Val method = call.takes(1, takes_two ? 2 : 1)
                         ? vm.recording.lookup(call[0]->type, operator""_id < Method>())
      : Val();
  if (!method || method->type != &PyFunction_Type) return try_fold(vm, call);
  Vals arguments = call.arguments;
  if (std::string_view(Method.text) == "__format__" && arguments.size() == 1)
    arguments.push_back(vm.recording.string(""));
  return vm.call(prelude<"convert">(), {method, vm.recording.tuple(std::move(arguments)),
                                        vm.recording.constant(operator""_object < Result>()),
                                        vm.recording.string(Method.text)});
}

template <Literal Method, Literal Result>
bool to_number(Interpreter& vm, const Call& call) {
  return convert<Method, Result>(vm, call) || number_of_tensor(vm, call);
}

// `object` words `str` by `repr`, and `format` by `str`; exceptions word `str` by their arguments.
bool to_string(Interpreter& vm, const Call& call) {
  if (convert<"__str__", "builtins:str">(vm, call)) return true;
  const Val method = call.takes(1) ? vm.recording.lookup(call[0]->type, "__str__"_id) : Val();
  if (method && method->is("builtins:BaseException.__str__"_object))
    return in_prelude<"exception_text">(vm, call);
  return method && method->is("builtins:object.__str__"_object) &&
         vm.call("builtins:repr"_object, call.arguments);
}

bool represent(Interpreter& vm, const Call& call) {
  const bool of_exception = call.takes(1) && vm.recording.lookup(call[0]->type, "__repr__"_id)
                                                 ->is("builtins:BaseException.__repr__"_object);
  return of_exception ? in_prelude<"exception_repr">(vm, call)
                      : convert<"__repr__", "builtins:str">(vm, call);
}

bool convert_hash(Interpreter& vm, const Call& call) {
  const bool in_python =
      call.takes(1) && vm.recording.lookup(call[0]->type, "__hash__"_id)->type == &PyFunction_Type;
  return in_python && call[0]->category != Category::Tensor &&
         in_prelude<"hash_by_method">(vm, call);
}

bool format(Interpreter& vm, const Call& call) {
  const bool no_spec =
      call.takes(1) || (call.takes(2) && call[1]->type == &PyUnicode_Type && call[1]->fixed &&
                        PyUnicode_GET_LENGTH(call[1]->object.get()) == 0);
  if (no_spec && vm.recording.lookup(call[0]->type, "__format__"_id)
                     ->is("builtins:object.__format__"_object)) {
    return vm.call(as_object(&PyUnicode_Type), {call[0]});
  }
  return convert<"__format__", "builtins:str">(vm, call);
}

// Pure callables that take any iterable as their last argument, which must be drained first.
bool drains_argument(Interpreter& vm, const Call& call) {
  if (try_fold(vm, call)) return true;
  if (!call.takes(call.callee->is("builtins:str.join"_object) ? 2 : 1) ||
      is_container(call.arguments.back()) || call.arguments.back()->category == Category::Scalar)
    return false;
  Vals arguments = call.arguments;
  arguments.insert(arguments.begin(), call.callee);
  return vm.call(prelude<"call_on_drained">(), std::move(arguments));
}

// Other objects may have bytes of their own.
bool make_bytes(Interpreter& vm, const Call& call) {
  const bool is_iterator =
      call.takes(1) && call[0]->is_virtual() &&
      wrapped_slot(vm.recording.lookup(call[0]->type, "__next__"_id)) != nullptr;
  return is_iterator && drains_argument(vm, call);
}

}  // namespace

void add_conversion_substitutes(SubstituteTable& table) {
  table.add("builtins:", "bool", truth);
  table.add("operator:", "truth", truth);
  table.add("operator:", "not_", in_prelude<"negation">);
  table.add("builtins:", "len", length);
  table.add("builtins:", "tuple.__len__ list.__len__ dict.__len__ set.__len__ frozenset.__len__",
            container_length);
  table.add("collections:", "deque.__len__", container_length);
  table.add("builtins:", "int", to_number<"__int__", "builtins:int">);
  table.add("builtins:", "float", to_number<"__float__", "builtins:float">);
  table.add("builtins:", "round", to_number<"__round__", "builtins:object">);
  table.add("operator:", "index", to_number<"__index__", "builtins:int">);
  table.add("builtins:", "complex range", number_of_tensor);
  table.add("math:", "sqrt exp log log2 log10 pow floor ceil sin cos tanh isnan isinf isfinite",
            number_of_tensor);
  table.add("builtins:", "str", to_string);
  table.add("builtins:", "repr", represent);
  table.add("builtins:", "hash", convert_hash);
  table.add("builtins:", "format", format);
  table.add("builtins:", "str.join frozenset", drains_argument);
  table.add("builtins:", "bytes", make_bytes);
  table.add("math:", "prod fsum", drains_argument);
  table.add("torch:", "Size", drains_argument);
}

}  // namespace firesteel
