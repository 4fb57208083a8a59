#include "policy/python_kernels.h"

#include "policy/policy.h"

namespace firesteel {
namespace {

// A set of "library/op.overload/dispatch key".
PyObject* registrations() { return "torch.library:_impls"_object; }

// `test` gets the dispatch key of each registration that starts with `prefix`.
template <typename Test>
bool any_registration(std::string_view prefix, Test test) {
  const Ref iterator = checked(PyObject_GetIter(registrations()));
  while (const Ref entry = Ref::steal(PyIter_Next(iterator.get()))) {
    const std::string_view text = text_of(entry.get());
    if (text.starts_with(prefix) && test(text.substr(text.rfind('/') + 1))) return true;
  }
  return false;
}

}  // namespace

bool has_python_kernel(std::string_view op) {
  std::string name(op.substr(0, op.find('.')));
  name.replace(name.find("::"), 2, "/");
  const auto sees_data = [](std::string_view key) { return key != "Meta"; };
  return any_registration(name + "/", sees_data) || any_registration(name + ".", sees_data);
}

bool replaces_builtin_kernel() {
  // Every call asks, so the set is read again only when it has gained or lost an entry.
  static std::pair<Py_ssize_t, Py_ssize_t> counts_seen;
  static bool answer = false;
  const auto* set = reinterpret_cast<PySetObject*>(registrations());
  if (const std::pair counts(set->used, set->fill); counts != counts_seen) {
    answer = any_registration("aten/", [](std::string_view key) {
      return key.empty() || key.starts_with("Composite") ||
             is_one_of(key, "CPU Autograd AutogradCPU AutocastCPU ADInplaceOrView BackendSelect");
    });
    counts_seen = counts;
  }
  return answer;
}

}  // namespace firesteel
