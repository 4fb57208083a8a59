#include "interpreter/models/models.h"

#include "bytecode/internals.h"
#include "interpreter/folding.h"
#include "interpreter/models/attribute_lookup.h"
#include "policy/policy.h"

namespace firesteel {

void ModelTable::add(std::string_view prefix, std::string_view names, Model model) {
  for_each_word(names, [&](std::string_view name) {
    PyObject* callable = find_object(std::string(prefix) + std::string(name));
    // A class method arrives unbound, with its class as an argument.
    if (PyMethod_Check(callable)) callable = PyMethod_GET_FUNCTION(callable);
    if (PyObject* owner = owner_of(callable);
        PyCFunction_Check(callable) && owner != nullptr && PyType_Check(owner)) {
      PyObject* raw = find_in_type(as_type(owner), make_string(name_of(callable)).get());
      if (raw != nullptr && Py_TYPE(raw) == &PyClassMethodDescr_Type) callable = raw;
    }
    add(callable, model);
  });
}

void ModelTable::add(PyObject* callable, Model model) {
  models_[PyFunction_Check(callable) ? Py_NewRef(PyFunction_GET_CODE(callable)) : callable] = model;
}

Model ModelTable::find(PyObject* key) const {
  const auto found = models_.find(key);
  return found == models_.end() ? nullptr : found->second;
}

std::vector<PyObject*> ModelTable::keys() const {
  std::vector<PyObject*> keys;
  keys.reserve(models_.size());
  for (const auto& [key, model] : models_) keys.push_back(key);
  return keys;
}

const ModelTable& model_table() {
  static const ModelTable* table = nullptr;
  if (table == nullptr) {
    ModelTable models;
    for (const auto add :
         {add_attribute_models, add_operator_models, add_conversion_models, add_object_models,
          add_sequence_models, add_dict_models, add_set_models, add_iterator_models,
          add_adapter_models, add_generator_models, add_library_models, add_import_models,
          add_torch_models, add_size_models, add_optimizer_models, add_collective_models}) {
      add(models);
    }
    table = new ModelTable(std::move(models));
  }
  return *table;
}

namespace {

bool try_fold(Interpreter& vm, const Call& call, FoldFailure& failure) {
  if (Val result = fold(vm.heap, call, &failure)) return vm.give(std::move(result));
  if (failure == FoldFailure::Bulk) return vm.call_on_bulk(call);
  return failure == FoldFailure::Raises && vm.call_directly(call);
}

}  // namespace

bool try_fold(Interpreter& vm, const Call& call) {
  FoldFailure failure{};
  return try_fold(vm, call, failure);
}

bool call_pure(Interpreter& vm, const Call& call) {
  FoldFailure failure{};
  if (try_fold(vm, call, failure)) return true;
  return failure == FoldFailure::ReachesFurther
             ? vm.call_for_real(call, "reaches_beyond_operands"_reason)
             : vm.call_residual(call);
}

bool call_special(Interpreter& vm, const Val& method, Call call) {
  const Access bound = bind_descriptor(vm.heap, method, call.callee, call.callee->type);
  if (bound.kind == Access::Kind::Value)
    return vm.call({bound.value, std::move(call.arguments), std::move(call.keywords)});
  call.arguments.insert(call.arguments.begin(), {method, call.callee});
  return vm.forward(prelude<"call_through_descriptor">(), call);
}

}  // namespace firesteel
