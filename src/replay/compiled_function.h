// One compiled callable: its trace, its options and its counts.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>

#include "runtime/op_counts.h"
#include "trace/trace.h"

namespace firesteel {

struct Stats {
  uint64_t replays = 0, recordings = 0, fallbacks = 0, residual_calls = 0, direct_calls = 0;
  std::string last_fallback;
};

Stats& process_stats();

// The time that replays spend in checks. It is taken only while this holds a value.
std::optional<std::chrono::duration<double>>& time_in_checks();

// Null, or the Python function (original, segment or reason of a fallback) that logs them.
Ref& observer();

// Drops every trace and zeroes every count, each when it is next used.
void reset_all();

class CompiledFunction {
 public:
  CompiledFunction(PyObject* owner, Options options) : owner(owner), options_(std::move(options)) {}

  PyObject* const owner;  // The object that Python knows it by.

  // As vectorcall. Throws PythonError.
  Ref call(PyObject* original, PyObject* const* arguments, size_t positional, PyObject* keywords);

  // The same for a function that torch calls back on behalf of `original`. It shares the trace.
  Ref call_back(PyObject* original, PyObject* callback, PyObject* const* arguments,
                size_t positional, PyObject* keywords);

  // Before its first call.
  void export_to(Ref exporter, bool has_cycles) {
    options_.exporter = std::move(exporter);
    options_.has_cycles = has_cycles;
  }

  // For a call that goes past the trace.
  void count_fallback(PyObject* original, const Stop& stop);

  Stats& stats();
  // Apart from the other counts, because a backward may add to them from any thread.
  const std::shared_ptr<OpCounts>& op_counts();
  [[nodiscard]] const Trace* trace() const { return trace_.get(); }
  // The segments, the fallbacks and why it gave up, as Python data.
  Ref export_for(PyObject* original);
  // Calls under way have their own references, which the collector knows nothing of.
  int traverse(visitproc visit, void* arg) const {
    return trace_.use_count() == 1 ? trace_->traverse(visit, arg) : 0;
  }
  void clear() { trace_.reset(); }

 private:
  friend class Walk;

  struct Fallbacks {
    Stop stop;
    uint64_t count = 0;
  };

  void renew_trace(PyObject* original);
  Stop reason_to_skip_trace();
  void warn_once(PyObject* original, const Site& site, const std::string& what, const Stop& why);
  void note_fallback(PyObject* original, const Stop& stop);

  Options options_;
  std::shared_ptr<Trace> trace_;
  uint64_t epoch_ = 0, resets_ = 0;
  // Once this is set, nothing more is recorded.
  Stop gave_up_;
  Site gave_up_at_;
  bool has_warned_ = false;
  // Since the last replay. Past a limit, most calls skip the trace.
  uint64_t calls_in_vain_ = 0;
  std::map<std::string, Fallbacks, std::less<>> fallbacks_;  // By message.
  Stats stats_;
  std::shared_ptr<OpCounts> op_counts_ = std::make_shared<OpCounts>();
};

}  // namespace firesteel
