// A substitute does to values what a built-in callable does to objects. It may decline, and the
// policy then decides. That is always right, because any call may be made for real: substitutes
// only ever add speed.
#pragma once

#include <unordered_map>

#include "interpreter/interpreter.h"

namespace firesteel {

// False, with nothing changed, if it does not cover the call.
using Substitute = bool (*)(Interpreter& vm, const Call& call);

class SubstituteTable {
 public:
  // `names` follow `prefix`, and are separated by spaces.
  void add(std::string_view prefix, std::string_view names, Substitute substitute);
  void add(PyObject* callable, Substitute substitute);
  [[nodiscard]] Substitute find(PyObject* key) const;
  [[nodiscard]] std::vector<PyObject*> keys() const;

 private:
  std::unordered_map<PyObject*, Substitute> substitutes_;
};

// By the callable or, for a Python function, by its code.
const SubstituteTable& substitute_table();
inline Substitute find_substitute(PyObject* key) { return substitute_table().find(key); }

void add_attribute_substitutes(SubstituteTable& table);
void add_operator_substitutes(SubstituteTable& table);
void add_conversion_substitutes(SubstituteTable& table);
void add_object_substitutes(SubstituteTable& table);
void add_sequence_substitutes(SubstituteTable& table);
void add_dict_substitutes(SubstituteTable& table);
void add_set_substitutes(SubstituteTable& table);
void add_iterator_substitutes(SubstituteTable& table);
void add_adapter_substitutes(SubstituteTable& table);
void add_generator_substitutes(SubstituteTable& table);
void add_library_substitutes(SubstituteTable& table);
void add_import_substitutes(SubstituteTable& table);
void add_torch_substitutes(SubstituteTable& table);
void add_restated_substitutes(SubstituteTable& table);
void add_size_substitutes(SubstituteTable& table);
void add_optimizer_substitutes(SubstituteTable& table);
void add_collective_substitutes(SubstituteTable& table);
void add_gradient_substitutes(SubstituteTable& table);
void add_custom_function_substitutes(SubstituteTable& table);
void add_override_substitutes(SubstituteTable& table);
void add_wrapper_substitutes(SubstituteTable& table);
void add_array_substitutes(SubstituteTable& table);

template <Literal Name>
PyObject* prelude() {
  static PyObject* function = nullptr;
  if (function == nullptr) function = find_object(std::string(FIRESTEEL_PRELUDE) + Name.text);
  return function;
}

// The substitute for a callable that the prelude defines in Python.
template <Literal Name>
bool in_prelude(Interpreter& vm, const Call& call) {
  return vm.forward(prelude<Name>(), call);
}

// Folds the call if its operands are foldable data; false if they are not.
bool try_fold(Interpreter& vm, const Call& call);

template <Literal Name>
bool folded_or_in_prelude(Interpreter& vm, const Call& call) {
  return try_fold(vm, call) || in_prelude<Name>(vm, call);
}

// `next` of an iterator that is a virtual call of its class. `otherwise` may be null.
bool advance_adapter(Interpreter& vm, const Val& adapter, const Val& otherwise);
bool call_pure(Interpreter& vm, const Call& call);
// Calls `method`, found on the class of the callee, as Python calls special methods.
bool call_special(Interpreter& vm, const Val& method, Call call);
bool call_for_constant(Interpreter& vm, const Call& call);
bool call_numpy(Interpreter& vm, const Call& call);
// False unless it is a call on NumPy's arrays that the prelude restates as tensor ops.
bool call_on_arrays(Interpreter& vm, const Call& call);
bool is_virtual_array(const Val& value);
// False unless the callee is a class such as that of what `sort` gives.
bool construct_named_results(Interpreter& vm, const Call& call);
// For a function of the kind Restated.
bool call_restated(Interpreter& vm, const Call& call, PyObject* code);
// Whether a mode, or the class of one of these, would get a call of torch's on them.
bool may_be_overridden(Recording& recording, std::span<const Val> values);
bool call_overridden(Interpreter& vm, const Call& call);
// For a tensor op with a wrapper subclass among its operands.
bool call_on_wrappers(Interpreter& vm, const Call& call);
// Its positional arguments as a tuple, and its keywords as a dict, after its callee.
Vals packed(Recording& recording, const Call& call);
// The reverse, from the first three arguments.
Call unpacked(Recording& recording, const Call& call);
// Once Dynamo has run in a process, parts of torch call into it. The table cannot name those
// functions, because that would import Dynamo. False for any other `code`.
bool skip_dynamo_patch(Interpreter& vm, const Call& call, PyObject* code);
// Guards tensors' layouts and scalars' values. False if an argument is neither, or a mode is
// active.
bool guard_arguments(Recording& recording, const Call& call);
Val read_layout(Recording& recording, const Val& descriptor, const Val& tensor);
bool query_layout(Interpreter& vm, const Call& call);
bool query_tensor(Interpreter& vm, const Call& call);
// `tensor.grad`, and `tensor.grad = None`. Null or false where the real call has to be made.
Val read_gradient(Recording& recording, const Val& tensor);
bool clear_gradient(Recording& recording, const Val& tensor);
// `tensor.requires_grad = True`. False where the real call has to be made.
bool make_leaf(Interpreter& vm, const Val& tensor);

}  // namespace firesteel
