// Calls that a replay makes among its checks: pure functions of what varies, and state queries.
#include "interpreter/folding.h"
#include "interpreter/recording.h"
#include "interpreter/serializer.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

using enum Check::Kind;

bool comes_from_sizes(const Val& value, int depth = 0) {
  constexpr int kDeepest = 4;
  return value->is_flexible() ||
         (depth < kDeepest && value->if_is<AggregateValue>() != nullptr &&
          std::ranges::any_of(
              value->items(),
              [&](const Val& item) { return item && comes_from_sizes(item, depth + 1); }));
}

}  // namespace

Val Recording::compute(const Call& call, uint64_t route, bool varying) {
  const Ref result = Peek(*this).ask(call);
  PyErr_Clear();
  if (!result) return {};
  // Nothing changes while the checks run, so they need to ask each question only once.
  Computed* const earlier = is_value_type(Py_TYPE(result.get())) ? place_for(call) : nullptr;
  if (earlier != nullptr && earlier->value &&
      same_value(earlier->value->object.get(), result.get()))
    return earlier->value;
  std::vector<Invocation>& computations = segment_->checks.computations;
  computations.push_back(Serializer(*this).invocation(call));
  route = combine_hashes(route, call.callee->route);
  for (const Val& argument : call.arguments) {
    varying |= argument->is_varying();
    const bool by_value = argument->fixed && argument->category == Category::Scalar;
    route =
        combine_hashes(route, by_value ? PyObject_Hash(argument->object.get()) : argument->route);
    PyErr_Clear();
  }
  varying_tests += varying && PyBool_Check(result.get()) ? 1 : 0;
  if (varying && is_value_type(Py_TYPE(result.get()))) history_.mark_varying(route);
  Val value =
      load({Compute, -1, -1, static_cast<int32_t>(computations.size() - 1)}, result.get(), route);
  if (varying && value->route == route &&
      std::ranges::any_of(call.arguments, [](const Val& v) { return comes_from_sizes(v); }))
    make_flexible(value);
  if (earlier != nullptr) *earlier = {call.arguments, value};
  return value;
}

// Null unless the call's operands are sure to be the same objects or values whenever they are now.
Recording::Computed* Recording::place_for(const Call& call) {
  if (call.keywords || !call.callee->fixed) return nullptr;
  std::vector<intptr_t> key = {reinterpret_cast<intptr_t>(call.callee->object.get())};
  for (const Val& argument : call.arguments) {
    if (argument->is_virtual() || !(argument->fixed || argument->category == Category::Scalar))
      return nullptr;
    key.push_back(argument->fixed ? reinterpret_cast<intptr_t>(argument->object.get())
                                  : -1 - argument->in_register);
  }
  return &computed_[key];
}

Val Recording::compute_as(const Call& call, PyObject* result) {
  std::vector<Invocation>& computations = segment_->checks.computations;
  computations.push_back(Serializer(*this).invocation(call));
  const uint64_t route = combine_hashes(call.callee->route, call[0]->route);
  history_.mark_varying(route);
  return load({Compute, -1, -1, static_cast<int32_t>(computations.size() - 1)}, result, route);
}

}  // namespace firesteel
