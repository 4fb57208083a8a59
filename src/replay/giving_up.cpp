// A call's ways of not being compiled: giving up, falling back, and refusing under fullgraph.
#include "policy/policy.h"
#include "replay/walk.h"
#include "report/find_miss.h"
#include "report/spelling.h"
#include "report/target.h"

namespace firesteel {
namespace {

Ref capture_error(const std::string& message) {
  return checked(
      PyObject_CallOneArg("firesteel._errors:CaptureError"_object, make_string(message).get()));
}

// Of the innermost frame that is the user's.
Site site_of(const Snapshot& snapshot) {
  Site site;
  for (const FrameSnapshot& frame : snapshot.frames) {
    const Ref& code = snapshot.blueprint.constants[frame.slots[kFrameCode].index];
    if (&frame != snapshot.frames.data() && (!site.code || is_users(code.get())))
      site = {code, decode(code.get()).instructions[std::max(frame.next_instruction - 1, 0)].line};
  }
  return site;
}

}  // namespace

void Walk::give_up_in_checks(const std::exception& error) {
  give_up(describe_failure(error), site_of(junction_->snapshot));
}

void Walk::give_up_at_junction(const char* limit) {
  std::string reason = limit;
  Site site = site_of(junction_->snapshot);
  if (const auto miss = find_miss(junction_->alternatives[raised_ ? 1 : 0], registers_)) {
    if (miss->check && miss->check->site != 0) site = miss->segment->notes.sites[miss->check->site];
    const std::vector<int32_t>& tests = miss->segment->notes.range_tests;
    if (miss->check && std::ranges::count(tests, miss->check->subject) > 0) {
      reason =
          "this loop has run too many different numbers of times, and each is recorded by itself. "
          "Compile the body of the loop, in place of the function around it";
    } else {
      reason += " (the last to fail: " +
                Speller(*miss->segment, parameter_names(target_)).guard_of(*miss) + ")";
    }
  }
  give_up(reason, site);
}

void Walk::give_up(const std::string& reason, const Site& site) {
  if (reason.empty() || !function_.gave_up_.empty()) return;
  function_.gave_up_ = reason;
  trace_->was_given_up = true;
  function_.gave_up_at_ = site.code ? site : definition_of(target_);
  function_.has_warned_ = false;
  warn_once(function_.gave_up_at_, "stops compiling " + title_of(target_) + ", because " + reason);
}

void Walk::warn_once(const Site& site, const std::string& what) {
  if (std::exchange(function_.has_warned_, true) || function_.options_.fullgraph) return;
  // A filter that turns this into an error must not cost the program its call.
  if (PyErr_WarnEx(PyExc_RuntimeWarning, site.before("firesteel " + what).c_str(), 1) < 0)
    PyErr_WriteUnraisable(target_);
}

void Walk::note_fallback(const std::string& reason) {
  served_ = Served::Fallback;
  function_.note_fallback(target_, reason);
}

Ref Walk::fall_back(const std::string& reason) {
  note_fallback(reason);
  registers_.clear();
  if (!function_.options_.fullgraph)
    return checked(call_python(target_, arguments_, positional_, keywords_).release());
  restore_exception(refusal_of_whole_call(reason));
  throw PythonError();
}

bool Walk::refuse(const Exit& exit) {
  const bool counts = exit.count == Exit::Count::Residual || exit.count == Exit::Count::Fallback;
  // While a refusal unwinds the program, its cleanups run.
  if (refusal_ ||
      !(exit.count == Exit::Count::Forbidden || (counts && function_.options_.fullgraph)))
    return false;
  refusal_ = capture_error((counts ? "fullgraph=True, but " : "") + exit.located_reason());
  return true;
}

Ref Walk::refusal_of_whole_call(const std::string& reason) const {
  return capture_error("fullgraph=True, but " + title_of(target_) +
                       " cannot be compiled, because " + reason);
}

}  // namespace firesteel
