#include "replay/compiled_function.h"

#include "policy/marks.h"
#include "replay/walk.h"

namespace firesteel {
namespace {

uint64_t resets = 0;

}  // namespace

Stats& process_stats() {
  static Stats& stats = *new Stats();
  return stats;
}

std::optional<std::chrono::duration<double>>& time_in_checks() {
  static std::optional<std::chrono::duration<double>> total;
  return total;
}

void reset_all() {
  ++resets;
  advance_policy_epoch();
  process_stats() = {};
}

Stats& CompiledFunction::stats() {
  if (std::exchange(resets_, resets) != resets) stats_ = {};
  return stats_;
}

Ref CompiledFunction::call(PyObject* target, PyObject* const* arguments, size_t positional,
                           PyObject* keywords) {
  if (!trace_ || epoch_ != policy_epoch()) {
    epoch_ = policy_epoch();
    exceeded_limit_ = nullptr;
    trace_ = std::make_shared<Trace>(options_);
  }
  return Walk(*this, target, arguments, positional, keywords).run();
}

}  // namespace firesteel
