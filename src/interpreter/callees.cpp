#include "interpreter/callees.h"

#include "policy/policy.h"

namespace firesteel {
namespace {

struct Row {
  const Reason* reason;
  std::string_view callees;  // Each with whatever lies within it.
};

// The first row that matches decides.
constexpr Row kRows[] = {
    {&"makes_class"_reason, "__build_class__ collections.namedtuple"},
    {&"prints"_reason,
     "print io _io warnings _warnings logging TextIOWrapper BufferedWriter StringIO"},
    {&"starts_backward"_reason, "torch.autograd.graph._engine_run_backward"},
    {&"custom_autograd_function"_reason,
     "torch.autograd.function.Function.apply _FunctionBase.apply apply"},
    {&"checkpoint_with_contexts"_reason, "torch.utils.checkpoint"},
    {&"draws_in_python"_reason, "random Random numpy.random RandomState"},
    {&"numpy"_reason, "numpy TensorBase.numpy"},
    {&"reads_clock"_reason, "time"},
};

std::string name_of_callee(const Val& callee) {
  if (callee->object) return full_name_of(callee->object.get());
  if (callee->is_virtual(ObjectKind::Function))
    return name_of_code(callee->items()[kCode]->object.get());
  return "an object of type " + std::string(callee->type->tp_name);
}

// Null unless the callee is a built-in, and its first argument tells more than its name does.
const PyTypeObject* class_of_subject(const Call& call) {
  const bool has_subject =
      is_builtin(call.callee) && call.positional() > 0 && call[0]->category != Category::Scalar;
  return has_subject ? call[0]->type : nullptr;
}

bool belongs_to_numpy(const PyTypeObject* type) {
  return type != nullptr && is_within(type->tp_name, "numpy");
}

}  // namespace

bool is_builtin(const Val& callee) {
  if (!callee->fixed || callee->weak) return false;
  PyObject* object = callee->object.get();
  return PyCFunction_Check(object) || PyType_Check(object) || owner_of(object) != nullptr;
}

std::string describe_callee(const Call& call) {
  const PyTypeObject* subject = class_of_subject(call);
  return name_of_callee(call.callee) +
         (subject != nullptr ? " on " + std::string(subject->tp_name) : "");
}

bool asks_for_truth(const Call& call) {
  const std::string name = name_of_callee(call.callee);
  return is_one_of(std::string_view(name).substr(name.rfind('.') + 1), "__bool__ is_nonzero");
}

const Reason& reason_by_callee(const Call& call) {
  const std::string name = name_of_callee(call.callee);
  for (const Row& row : kRows) {
    if (is_within(name, row.callees)) return *row.reason;
  }
  if (belongs_to_numpy(call.callee->type) || belongs_to_numpy(class_of_subject(call)))
    return "numpy"_reason;
  return "not_captured"_reason;
}

}  // namespace firesteel
