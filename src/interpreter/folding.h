// Pure calls on foldable data: constants, and built-in containers of foldable data.
#pragma once

#include "interpreter/recording.h"

namespace firesteel {

struct Foldability {
  bool foldable = true;
  bool varying = false;
  bool holds_mutable = false;  // Inside another container.
  bool dirty = false;
  bool bulk = false;  // As in `is_bulk`. That part has not been looked at, so it is not foldable.
  bool holds_numpy = false;
  bool holds_own_text = false;  // A class or a member that is foldable but for how it prints.
  bool holds_own_code = false;  // One that is not foldable in other ways.
};

// Guards all that it looks at.
Foldability foldability_of(Recording& recording, std::span<const Val> values);

// Real objects for values, for a call that neither keeps nor changes them.
class Peek {
 public:
  // A copy of an external container has the writes that the real one has yet to get.
  enum class Externals : uint8_t { Real, Copied };
  explicit Peek(Recording& recording, Externals externals = Externals::Real)
      : recording_(recording), externals_(externals) {}

  Ref object(const Val& value);
  std::vector<Ref> objects(std::span<const Val> values);
  // Null if it raises.
  Ref call(const Call& call);
  // The same for a call that has no effects.
  Ref ask(const Call& call);
  // The value for a result that is foldable data, or null. A copy in it becomes its value again.
  Val adopt(PyObject* result);

 private:
  Ref copy(const Val& value);

  Recording& recording_;
  Externals externals_;
  std::unordered_map<PyObject*, std::pair<Ref, Val>> values_;
  std::unordered_map<const Value*, Ref> copies_;
};

enum class FoldFailure : uint8_t {
  NotFoldable,
  Raises,
  Bulk,
  ReachesFurther,  // Its operands are constants, but it would run the program's code or read state.
};

// The result of a pure call: a constant, or a computation among the checks if an operand varies.
// Null if it has to be made for real.
Val fold(Recording& recording, const Call& call, FoldFailure* failure = nullptr);
inline Val fold(Recording& recording, PyObject* callable, Vals arguments) {
  return fold(recording, {recording.constant(callable), std::move(arguments)});
}

// The same call, but one that raises wherever NumPy's error state would have a say.
Call strictly(Recording& recording, Call call);

// The dict of which `value` is a virtual view of keys, values or items; else null.
Val viewed_dict(const Val& value);

// Such as the class of what `sort` gives.
inline bool is_named_results(const PyTypeObject* type) {
  return std::string_view(type->tp_name).starts_with("torch.return_types.");
}

}  // namespace firesteel
