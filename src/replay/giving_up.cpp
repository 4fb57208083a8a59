// A call's ways of not being compiled: giving up, falling back, and refusing under fullgraph.
#include "policy/policy.h"
#include "replay/walk.h"
#include "report/find_miss.h"
#include "report/original.h"
#include "report/spelling.h"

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

void Walk::give_up_at_junction(const Reason& limit) {
  Site site = site_of(junction_->snapshot);
  const auto miss = find_miss(junction_->alternatives[raised_ ? 1 : 0], registers_);
  if (!miss) return give_up(Stop(limit), site);
  const Segment& missed = *miss->segment;
  if (miss->check && miss->check->site != 0) site = missed.notes.sites[miss->check->site];
  if (miss->check && std::ranges::count(missed.notes.range_tests, miss->check->subject) > 0)
    return give_up(Stop("too_many_loop_counts"_reason), site);
  const bool has_lost_class = &limit == &"too_many_paths"_reason && missed.checks.expired();
  Stop stop(has_lost_class ? "short_lived_classes"_reason : limit);
  stop.message +=
      " (the last to fail: " + Speller(missed, parameter_names(original_)).guard_of(*miss) + ")";
  give_up(stop, site);
}

void Walk::give_up(const Stop& stop, const Site& site) {
  if (!stop || function_.gave_up_) return;
  function_.gave_up_ = stop;
  trace_->was_given_up = true;
  function_.gave_up_at_ = site.code ? site : definition_of(original_);
  function_.has_warned_ = false;
  function_.warn_once(original_, function_.gave_up_at_, "stops compiling " + title_of(original_),
                      stop);
}

void Walk::note_fallback(const Stop& stop) {
  served_ = Served::FellBack;
  if (!is_callback_) function_.note_fallback(original_, stop);
}

Ref Walk::fall_back(const Stop& stop) {
  note_fallback(stop);
  registers_.clear();
  if (!refuses_)
    return checked(call_python(original_, arguments_, positional_, keywords_).release());
  restore_exception(refusal_of_whole_call(stop));
  throw PythonError();
}

bool Walk::refuse(const Exit& exit) {
  const bool counts = exit.count == Exit::Count::Residual || exit.count == Exit::Count::Fallback;
  // While a refusal unwinds the program, its cleanups run. So does the rest of a call whose
  // recording was dropped for a reason that will pass.
  if (refusal_ || (junction_ == loose_junction_.get() && !function_.gave_up_ && counts) ||
      !(exit.count == Exit::Count::Forbidden || (counts && refuses_)))
    return false;
  refusal_ = capture_error((counts ? "fullgraph=True, but " : "") + exit.located_reason());
  return true;
}

void Walk::refuse_to_record() {
  std::string message =
      "Detected recompile when torch.compile stance is 'fail_on_recompile': " + title_of(original_);
  const auto miss = find_miss(junction_->alternatives[0], registers_);
  message += miss ? " fails the guard " +
                        Speller(*miss->segment, parameter_names(original_)).guard_of(*miss)
                  : " has no recording for this call";
  note_fallback(Stop("stance_asks_for_eager"_reason));
  PyErr_SetString(PyExc_RuntimeError, message.c_str());
  throw PythonError();
}

Ref Walk::refusal_of_whole_call(const Stop& stop) const {
  return capture_error("fullgraph=True, but " + title_of(original_) +
                       " cannot be compiled, because " + stop.message);
}

}  // namespace firesteel
