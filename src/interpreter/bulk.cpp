// Containers that are data to a program, and not part of its structure.
#include "interpreter/containers.h"
#include "interpreter/folding.h"
#include "policy/policy.h"
#include "trace/limits.h"

namespace firesteel {
namespace {

bool is_builtin_container(PyTypeObject* type) {
  return type == &PyList_Type || type == &PyTuple_Type || type == &PyDict_Type ||
         type == &PySet_Type || type == &PyFrozenSet_Type || type == &PyODict_Type ||
         as_object(type) == "collections:deque"_object ||
         as_object(type) == "collections:defaultdict"_object ||
         as_object(type) == "collections:Counter"_object;
}

// Of a dict, the first value.
Ref first_item(PyObject* container) {
  PyObject* value = nullptr;
  if (Py_ssize_t position = 0; PyDict_Check(container))
    return PyDict_Next(container, &position, nullptr, &value) != 0 ? Ref::borrow(value) : Ref();
  return Ref::steal(PyIter_Next(checked(PyObject_GetIter(container)).get()));
}

// Takes the first item of each level for typical. 0 if that leads to no number or string.
size_t count_scalars(PyObject* container) {
  constexpr int kDeepest = 4;
  size_t count = 1;
  Ref level = Ref::borrow(container);
  for (int depth = 0; depth < kDeepest && level && is_builtin_container(Py_TYPE(level.get()));
       ++depth) {
    count *= PyObject_Size(level.get());
    level = first_item(level.get());
  }
  return level && is_value_type(Py_TYPE(level.get())) ? count : 0;
}

}  // namespace

size_t Recording::count_lengths(const Val& container, int64_t length) {
  const size_t here = history_.count_lengths(container->route, length);
  return trace_ == nullptr
             ? here
             : std::max(here, trace_->growth.count_lengths(container->object.get(), length));
}

bool is_bulk(Recording& recording, const Val& value) {
  const Val dict = viewed_dict(value);
  const Val& container = dict ? dict : value;
  if (container->is_virtual() || container->is_complete() || container->fixed ||
      !is_builtin_container(container->type))
    return false;
  PyObject* object = container->object.get();
  constexpr Py_ssize_t kLongestShape = 8;
  return count_scalars(object) > limits::kElementsToGuard ||
         ((container->category != Category::Tuple || PyObject_Size(object) > kLongestShape) &&
          recording.count_lengths(container, PyObject_Size(object)) > limits::kLengthsToGuard);
}

}  // namespace firesteel
