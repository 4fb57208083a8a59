// The import statement. One that has been done before is folded.
#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

Val loaded_module(Recording& recording, std::string_view name) {
  const Val module = find_entry(recording, recording.constant(PyImport_GetModuleDict()),
                                name_key(recording, recording.string(name)->object.get()));
  return module && PyType_IsSubtype(module->type, &PyModule_Type) != 0 ? module : Val();
}

// Empty if it leads above the top package.
std::string absolute_name(Interpreter& vm, int64_t level, std::string_view name) {
  if (level == 0) return std::string(name);
  const Val package =
      find_entry(vm.recording, vm.globals(), name_key(vm.recording, "__package__"_id));
  if (!package || package->type != &PyUnicode_Type) return {};
  std::string base(text_of(vm.recording.fix(package)));
  for (; level > 1 && !base.empty(); --level)
    base.resize(base.rfind('.') == std::string::npos ? 0 : base.rfind('.'));
  return base.empty() || name.empty() ? base : base + "." + std::string(name);
}

// (level, names to import from it, module), as the statement has them.
bool import_name(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  const Val hook = find_entry(recording, vm.builtins(), name_key(recording, "__import__"_id));
  if (!hook) return vm.raise(PyExc_ImportError, "__import__ not found");
  const Call real = {hook, {call[2], vm.globals(), recording.none(), call[1], call[0]}};
  if (hook->type != &PyCFunction_Type) return vm.call_residual(real);
  const std::string name =
      absolute_name(vm, fixed_integer(recording, call[0]).value(), text_of(recording.fix(call[2])));
  // No segment can end here. The import takes the call's own names, which are constants.
  if (vm.is_within_transform() && is_within(name, "torch") && call[1]->object) {
    static_cast<void>(Ref::steal(
        PyImport_ImportModuleLevel(name.c_str(), nullptr, nullptr, call[1]->object.get(), 0)));
    PyErr_Clear();
  }
  Val module = loaded_module(recording, name);
  if (module && call[1]->is(Py_None))
    module = loaded_module(recording, std::string_view(name).substr(0, name.find('.')));
  bool ready = static_cast<bool>(module);
  if (ready && !call[1]->is(Py_None) && complete(recording, call[1])) {
    const Val contents = instance_dict(recording, module);
    const auto has = [&](PyObject* attribute) {
      return static_cast<bool>(find_entry(recording, contents, name_key(recording, attribute)));
    };
    // Only a package may have to import what it lacks.
    ready = std::ranges::all_of(call[1]->items(),
                                [&](const Val& wanted) { return has(recording.fix(wanted)); }) ||
            !has("__path__"_id);
  }
  return ready ? vm.give(module) : vm.call_for_real(real, "first_import"_reason, name);
}

}  // namespace

void add_import_substitutes(SubstituteTable& table) {
  table.add(prelude<"import_name">(), import_name);
}

}  // namespace firesteel
