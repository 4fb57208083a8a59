// Whether replaying a segment is quicker than the Python that it replaces.
#include "interpreter/interpreter.h"
#include "trace/limits.h"

namespace firesteel {
namespace {

// Rough nanoseconds. They are counted and not timed, so that a program is compiled alike each time.
constexpr size_t kInstruction = 6, kTensorCall = 1500, kTensorRead = 100;
constexpr size_t kCheck = 4, kComputation = 50, kEffect = 25, kPartBuilt = 8;
// A smaller loss is not worth the fusion that ordinary Python would give up.
constexpr size_t kLossAllowed = 10'000;
// A function that goes on after the segment may have a whole model still to come.
constexpr size_t kLossAllowedForWhatFollows = 500'000;

size_t cost_of_replay(const Segment& segment) {
  size_t cost = kCheck * segment.checks.sequence.size() +
                kComputation * segment.checks.computations.size() +
                kEffect * segment.effects.size();
  for (const ObjectPlan& object : segment.blueprint.objects)
    cost += kPartBuilt * (1 + object.items.size());
  return cost;
}

// Null if it is not the user's.
Ref code_with_most_checks(const Segment& segment) {
  std::unordered_map<PyObject*, size_t> counts;
  for (const Check& check : segment.checks.sequence)
    ++counts[segment.notes.sites[check.site].code.get()];
  const auto most = std::ranges::max_element(counts, {}, &decltype(counts)::value_type::second);
  return most == counts.end() ? Ref() : Ref::borrow(most->first);
}

}  // namespace

bool Interpreter::is_slow(PyObject* code) const {
  return std::ranges::find(junction_.slow_codes, code, &Ref::get) != junction_.slow_codes.end();
}

bool Interpreter::leaves_loop_to_cpython(const Val& container) {
  const auto frame = std::ranges::find(frames_.rbegin(), frames_.rend(), false, &Frame::hidden);
  if (trace_ == nullptr || trace_->fullgraph || frame == frames_.rend() ||
      frame->code->is_generator || container->is_virtual() || container->is_complete() ||
      container->category == Category::Tuple || container->category == Category::Scalar)
    return false;
  PyObject* object = container->object.get();
  const int64_t length = container->category == Category::Deque ? Py_SIZE(object) : size_of(object);
  if (trace_->growth.count_lengths(object, length) <= limits::kLengthsToUnroll) return false;
  frame->left_to_cpython = &"growing_container"_reason;
  return true;
}

void Interpreter::weigh_segment() {
  const size_t python = kInstruction * moment_ + kTensorCall * tensor_calls_ +
                        kTensorRead * recording.segment().checks.tensors.size();
  const size_t replay = cost_of_replay(recording.segment());
  if (trace_->fullgraph || replay < python + kLossAllowed) return;
  Ref code = code_with_most_checks(recording.segment());
  if (!code || is_slow(code.get())) return;
  const bool goes_on = std::ranges::any_of(frames_, [&](const Frame& frame) {
    return frame.slots[kFrameCode]->object.get() == code.get();
  });
  if (goes_on && replay < python + kLossAllowedForWhatFollows) return;
  junction_.slow_codes.push_back(std::move(code));
  is_provisional_ = true;
}

}  // namespace firesteel
