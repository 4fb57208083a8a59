// What built-in callables do to values. A model may decline, and the policy then decides. That is
// always right, because any call may be made for real: models only ever add speed.
#pragma once

#include <unordered_map>

#include "interpreter/interpreter.h"

namespace firesteel {

// False, with nothing changed, if it does not cover the call.
using Model = bool (*)(Interpreter& vm, const Call& call);

class ModelTable {
 public:
  // `names` follow `prefix`, and are separated by spaces.
  void add(std::string_view prefix, std::string_view names, Model model);
  void add(PyObject* callable, Model model);
  [[nodiscard]] Model find(PyObject* key) const;
  [[nodiscard]] std::vector<PyObject*> keys() const;

 private:
  std::unordered_map<PyObject*, Model> models_;
};

// By the callable or, for a Python function, by its code.
const ModelTable& model_table();
inline Model find_model(PyObject* key) { return model_table().find(key); }

void add_attribute_models(ModelTable& table);
void add_operator_models(ModelTable& table);
void add_conversion_models(ModelTable& table);
void add_object_models(ModelTable& table);
void add_sequence_models(ModelTable& table);
void add_dict_models(ModelTable& table);
void add_set_models(ModelTable& table);
void add_iterator_models(ModelTable& table);
void add_adapter_models(ModelTable& table);
void add_generator_models(ModelTable& table);
void add_library_models(ModelTable& table);
void add_import_models(ModelTable& table);
void add_torch_models(ModelTable& table);
void add_size_models(ModelTable& table);
void add_optimizer_models(ModelTable& table);
void add_collective_models(ModelTable& table);

template <Literal Name>
PyObject* prelude() {
  static PyObject* function = nullptr;
  if (function == nullptr) function = find_object(std::string(FIRESTEEL_PRELUDE) + Name.text);
  return function;
}

// The model of a callable that the prelude defines in Python.
template <Literal Name>
bool in_prelude(Interpreter& vm, const Call& call) {
  return vm.forward(prelude<Name>(), call);
}

// Folds the call if its operands are plain data; false if they are not.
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
// Once Dynamo has run in a process, parts of torch call into it. The table cannot name those
// functions, because that would import Dynamo. False for any other `code`.
bool skip_dynamo_patch(Interpreter& vm, const Call& call, PyObject* code);
// Guards tensors' layouts and scalars' values. False if an argument is neither, or a mode is
// active.
bool guard_arguments(Recording& heap, const Call& call);
Val read_layout(Recording& heap, const Val& descriptor, const Val& tensor);
bool query_layout(Interpreter& vm, const Call& call);
bool query_tensor(Interpreter& vm, const Call& call);
// `tensor.grad`, and `tensor.grad = None`. Null or false where the real call has to be made.
Val read_gradient(Recording& heap, const Val& tensor);
bool clear_gradient(Recording& heap, const Val& tensor);

}  // namespace firesteel
