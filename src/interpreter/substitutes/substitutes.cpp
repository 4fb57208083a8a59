#include "interpreter/substitutes/substitutes.h"

#include "bytecode/internals.h"
#include "interpreter/containers.h"
#include "interpreter/folding.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/attribute_lookup.h"
#include "policy/policy.h"

namespace firesteel {

void SubstituteTable::add(std::string_view prefix, std::string_view names, Substitute substitute) {
  for_each_word(names, [&](std::string_view name) {
    PyObject* callable = find_object(std::string(prefix) + std::string(name));
    // A class method arrives unbound, with its class as an argument.
    if (PyMethod_Check(callable)) callable = PyMethod_GET_FUNCTION(callable);
    if (PyObject* owner = owner_of(callable);
        PyCFunction_Check(callable) && owner != nullptr && PyType_Check(owner)) {
      PyObject* raw = find_in_type(as_type(owner), make_string(name_of(callable)).get());
      if (raw != nullptr && Py_TYPE(raw) == &PyClassMethodDescr_Type) callable = raw;
    }
    add(callable, substitute);
  });
}

void SubstituteTable::add(PyObject* callable, Substitute substitute) {
  substitutes_[PyFunction_Check(callable) ? Py_NewRef(PyFunction_GET_CODE(callable)) : callable] =
      substitute;
}

Substitute SubstituteTable::find(PyObject* key) const {
  const auto found = substitutes_.find(key);
  return found == substitutes_.end() ? nullptr : found->second;
}

std::vector<PyObject*> SubstituteTable::keys() const {
  std::vector<PyObject*> keys;
  keys.reserve(substitutes_.size());
  for (const auto& [key, substitute] : substitutes_) keys.push_back(key);
  return keys;
}

const SubstituteTable& substitute_table() {
  static const SubstituteTable* table = nullptr;
  if (table == nullptr) {
    SubstituteTable substitutes;
    for (const auto add :
         {add_attribute_substitutes,  add_operator_substitutes, add_conversion_substitutes,
          add_object_substitutes,     add_sequence_substitutes, add_dict_substitutes,
          add_set_substitutes,        add_iterator_substitutes, add_adapter_substitutes,
          add_generator_substitutes,  add_library_substitutes,  add_import_substitutes,
          add_torch_substitutes,      add_size_substitutes,     add_optimizer_substitutes,
          add_collective_substitutes, add_gradient_substitutes, add_custom_function_substitutes,
          add_override_substitutes,   add_wrapper_substitutes,  add_array_substitutes,
          add_restated_substitutes}) {
      add(substitutes);
    }
    table = new SubstituteTable(std::move(substitutes));
  }
  return *table;
}

namespace {

bool try_fold(Interpreter& vm, const Call& call, FoldFailure& failure) {
  if (Val result = fold(vm.recording, call, &failure)) return vm.give(std::move(result));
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

Vals packed(Recording& recording, const Call& call) {
  const auto end = call.arguments.begin() + static_cast<ptrdiff_t>(call.positional());
  return {call.callee, recording.tuple({call.arguments.begin(), end}),
          keywords_of(recording, call)};
}

Call unpacked(Recording& recording, const Call& call) {
  complete(recording, call[1]);
  Call inner = {call[0], call[1]->items()};
  add_keywords(recording, inner, call[2]);
  return inner;
}

bool call_special(Interpreter& vm, const Val& method, Call call) {
  const Access bound = bind_descriptor(vm.recording, method, call.callee, call.callee->type);
  if (bound.kind == Access::Kind::Value)
    return vm.call({bound.value, std::move(call.arguments), std::move(call.keywords)});
  call.arguments.insert(call.arguments.begin(), {method, call.callee});
  return vm.forward(prelude<"call_through_descriptor">(), call);
}

}  // namespace firesteel
