#include "replay/compiled_function.h"

#include <bit>

#include "policy/marks.h"
#include "python/building.h"
#include "replay/recent_traces.h"
#include "replay/stance.h"
#include "replay/walk.h"
#include "report/export.h"
#include "report/original.h"
#include "trace/limits.h"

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

Ref& observer() {
  static Ref& function = *new Ref();
  return function;
}

void reset_all() {
  ++resets;
  advance_policy_epoch();
  process_stats() = {};
  op_counts_of_process().fused = op_counts_of_process().dispatched = 0;
  forget_recent_traces();
}

Stats& CompiledFunction::stats() {
  if (std::exchange(resets_, resets) != resets) {
    stats_ = {};
    op_counts_->fused = op_counts_->dispatched = 0;
  }
  return stats_;
}

const std::shared_ptr<OpCounts>& CompiledFunction::op_counts() {
  stats();
  return op_counts_;
}

void CompiledFunction::renew_trace(PyObject* original) {
  if (trace_ && epoch_ == policy_epoch()) return;
  epoch_ = policy_epoch();
  gave_up_ = {};
  gave_up_at_ = {};
  has_warned_ = false;
  calls_in_vain_ = 0;
  fallbacks_.clear();
  trace_ = trace_for(original, options_);
}

void CompiledFunction::note_fallback(PyObject* original, const Stop& stop) {
  for (Stats* counts : {&stats(), &process_stats()}) {
    if (counts->last_fallback != stop.message) counts->last_fallback = stop.message;
  }
  Fallbacks& alike = fallbacks_[stop.message];
  if (++alike.count > 1) return;
  alike.stop = stop;
  if (observer()) construct(observer().get(), original, stop.message);
}

void CompiledFunction::count_fallback(PyObject* original, const Stop& stop) {
  renew_trace(original);
  ++stats().fallbacks;
  ++process_stats().fallbacks;
  note_fallback(original, stop);
}

// One whose calls are all recorded anew says so when it gives up.
void CompiledFunction::warn_if_never_replayed(PyObject* original) {
  if (stats().fallbacks < limits::kCallsBeforeNeverReplayed ||
      std::exchange(has_said_never_, true) || has_warned_ || gave_up_ ||
      current_stance() != Stance::Default)
    return;
  const std::string warning = definition_of(original).before(
      "firesteel has replayed none of the " + std::to_string(stats_.recordings + stats_.fallbacks) +
      " calls of " + title_of(original) + ", because " + stats_.last_fallback +
      ". firesteel.explain says more.");
  if (PyErr_WarnEx(PyExc_RuntimeWarning, warning.c_str(), 1) < 0) PyErr_WriteUnraisable(original);
}

Ref CompiledFunction::call(PyObject* original, PyObject* const* arguments, size_t positional,
                           PyObject* keywords) {
  renew_trace(original);
  if (!options_.exporter && current_stance() == Stance::ForceEager) {
    count_fallback(original, Stop("stance_asks_for_eager"_reason));
    has_said_never_ = true;
    return checked(call_python(original, arguments, positional, keywords).release());
  }
  if (stats_.replays == 0) warn_if_never_replayed(original);
  const bool has_given_up = calls_in_vain_ >= limits::kCallsInVain;
  if (has_given_up) ++calls_in_vain_;
  if (has_given_up && !std::has_single_bit(calls_in_vain_) &&
      calls_in_vain_ % limits::kMostCallsPerRetry != 0) {
    count_fallback(original, gave_up_);
    return checked(call_python(original, arguments, positional, keywords).release());
  }
  return Walk(*this, original, arguments, positional, keywords).run();
}

Ref CompiledFunction::call_back(PyObject* original, PyObject* callback, PyObject* const* arguments,
                                size_t positional, PyObject* keywords) {
  renew_trace(original);
  return Walk(*this, callback, arguments, positional, keywords, true).run();
}

Ref CompiledFunction::export_for(PyObject* original) {
  renew_trace(original);
  const std::shared_ptr<const Trace> trace = trace_;
  // Exporting runs Python, during which other threads may record.
  std::vector<const Segment*> segments;
  for (const auto& segment : trace->segments()) segments.push_back(segment.get());
  const auto fallbacks = fallbacks_;
  return dict_of(
      "segments",
      list_of(segments,
              [&](const Segment* segment) { return export_segment(*segment, original, true); }),
      "fallbacks",
      list_of(fallbacks,
              [](const auto& entry) {
                return tuple_of(export_stop(entry.second.stop), entry.second.count);
              }),
      "gave_up", export_stop(gave_up_), "gave_up_at", export_site(gave_up_at_));
}

}  // namespace firesteel
