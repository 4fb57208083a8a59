#include "replay/recent_traces.h"

#include "bytecode/internals.h"
#include "policy/marks.h"
#include "trace/limits.h"

namespace firesteel {
namespace {

struct Recent {
  Ref subject;  // A weak reference.
  const void* original;
  uint64_t epoch;
  bool fullgraph;
  Dynamic dynamic;
  Acceleration acceleration;
  std::weak_ptr<Trace> trace;
  // Set from the second time on. The trace of what is compiled only once goes when that does.
  std::shared_ptr<Trace> kept;
};

std::deque<Recent>& recent() {
  static auto& all = *new std::deque<Recent>();
  return all;
}

// What stays the same when a closure, a bound method or a wrapper is made again.
Ref subject_of(PyObject* original) {
  constexpr int kMostWrappers = 8;
  Ref subject = Ref::borrow(original);
  for (int i = 0; i < kMostWrappers; ++i) {
    PyObject* object = subject.get();
    if (as_object(Py_TYPE(object)) == "functools:partial"_object) {
      subject = checked(PyObject_GetAttr(object, "func"_id));
    } else if (PyMethod_Check(object)) {
      return Ref::borrow(PyMethod_GET_SELF(object));
    } else if (PyFunction_Check(object)) {
      PyObject* attributes = reinterpret_cast<PyFunctionObject*>(object)->func_dict;
      PyObject* inner =
          attributes == nullptr ? nullptr : PyDict_GetItem(attributes, "__wrapped__"_id);
      subject = Ref::borrow(inner != nullptr ? inner : PyFunction_GET_CODE(object));
    }
  }
  return subject;
}

}  // namespace

std::shared_ptr<Trace> trace_for(PyObject* original, const Options& options) {
  auto fresh = std::make_shared<Trace>(options);
  const Ref subject = subject_of(original);
  // Packed weights, a back end's code and CUDA graphs are too much to keep on the chance.
  if (options.freeze || options.backend || options.exporter ||
      options.acceleration.tier == Acceleration::Tier::Graphs ||
      Py_TYPE(subject.get())->tp_weaklistoffset == 0)
    return fresh;
  const auto found = std::ranges::find_if(recent(), [&](const Recent& each) {
    return referent_of(each.subject.get()) == subject.get() && each.epoch == policy_epoch() &&
           each.fullgraph == options.fullgraph && each.dynamic == options.dynamic &&
           each.acceleration == options.acceleration &&
           (each.original == original || each.trace.use_count() == (each.kept ? 1 : 0));
  });
  if (found == recent().end()) {
    Recent first = {checked(PyWeakref_NewRef(subject.get(), nullptr)),
                    original,
                    policy_epoch(),
                    options.fullgraph,
                    options.dynamic,
                    options.acceleration,
                    fresh};
    recent().push_back(std::move(first));
    if (recent().size() > limits::kRecentTraces) {
      // Dropping a trace may run Python, so the list has to be whole by then.
      const Recent oldest = std::move(recent().front());
      recent().pop_front();
    }
    return fresh;
  }
  found->original = original;
  if (found->kept && !found->kept->was_given_up &&
      found->kept->recordings_from_entries() < limits::kRecordingsToInherit)
    return found->kept;
  found->trace = fresh;
  const std::shared_ptr<Trace> worn = std::exchange(found->kept, fresh);
  return fresh;
}

void forget_recent_traces() { const auto all = std::exchange(recent(), {}); }

}  // namespace firesteel
