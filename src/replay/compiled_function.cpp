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
  // One whose calls are all recorded anew says so when it gives up.
  if (!has_warned_ && stats_.replays == 0 &&
      stats_.fallbacks >= limits::kCallsBeforeNeverReplayed &&
      stop.reason != &"stance_asks_for_eager"_reason)
    warn_once(original, definition_of(original),
              "has replayed none of the calls of " + title_of(original), stop);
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

void CompiledFunction::warn_once(PyObject* original, const Site& site, const std::string& what,
                                 const Stop& why) {
  if (std::exchange(has_warned_, true) || options_.fullgraph) return;
  const std::string warning = site.before("firesteel " + what + ", because " + why.message);
  // A filter that turns this into an error must not cost the program its call.
  if (PyErr_WarnEx(PyExc_RuntimeWarning, warning.c_str(), 1) < 0) PyErr_WriteUnraisable(original);
}

Stop CompiledFunction::reason_to_skip_trace() {
  if (!options_.exporter && current_stance() == Stance::ForceEager)
    return Stop("stance_asks_for_eager"_reason);
  if (calls_in_vain_ < limits::kCallsInVain) return {};
  ++calls_in_vain_;
  const bool tries_again =
      std::has_single_bit(calls_in_vain_) || calls_in_vain_ % limits::kMostCallsPerRetry == 0;
  return tries_again ? Stop() : gave_up_;
}

Ref CompiledFunction::call(PyObject* original, PyObject* const* arguments, size_t positional,
                           PyObject* keywords) {
  renew_trace(original);
  if (const Stop stop = reason_to_skip_trace()) {
    count_fallback(original, stop);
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
