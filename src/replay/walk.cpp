#include "replay/walk.h"

#include <bit>

#include "bytecode/frames.h"
#include "policy/policy.h"
#include "python/building.h"
#include "report/export.h"
#include "report/find_miss.h"
#include "report/target.h"

namespace firesteel {
namespace {

// The GIL guards this. It spares a call the allocation of its registers.
std::vector<Registers>& spare_registers() {
  static auto& spare = *new std::vector<Registers>();
  return spare;
}

bool passes(const Segment& segment, Registers& registers, Program::Attempt& attempt) {
  const auto run = [&] {
    return segment.checks.pass(segment.blueprint, registers, attempt) && attempt.accept();
  };
  auto& total = time_in_checks();
  const SegmentNotes& notes = segment.notes;
  if (!total && !std::has_single_bit(notes.replays + 1)) return run();
  const auto start = std::chrono::steady_clock::now();
  const bool passed = run();
  const std::chrono::duration<float> time = std::chrono::steady_clock::now() - start;
  if (total) *total += time;
  if (passed && (notes.replays == 0 || time.count() < notes.checking_seconds))
    notes.checking_seconds = time.count();
  return passed;
}

// The prelude's frames are no part of the program.
Ref take_program_exception() {
  Ref exception = take_exception();
  const Ref traceback = Ref::steal(PyException_GetTraceback(exception.get()));
  if (!traceback || traceback.get() == Py_None) return exception;
  Ref kept;
  const auto link = [&](PyObject* next) {
    if (!kept) {
      PyException_SetTraceback(exception.get(), next);
    } else if (as_object(reinterpret_cast<PyTracebackObject*>(kept.get())->tb_next) != next) {
      checked(PyObject_SetAttr(kept.get(), "tb_next"_id, next));
    }
  };
  for (auto* entry = reinterpret_cast<PyTracebackObject*>(traceback.get()); entry != nullptr;
       entry = entry->tb_next) {
    if (is_prelude(Ref::steal(PyFrame_GetGlobals(entry->tb_frame)).get())) continue;
    link(as_object(entry));
    kept = Ref::borrow(entry);
  }
  link(Py_None);
  return exception;
}

}  // namespace

Walk::Walk(CompiledFunction& function, PyObject* target, PyObject* const* arguments,
           size_t positional, PyObject* keywords)
    : function_(function),
      trace_(function.trace_),
      target_(target),
      arguments_(arguments),
      positional_(positional),
      keywords_(keywords),
      junction_(&trace_->entry(positional, keywords)) {
  if (std::vector<Registers>& spare = spare_registers(); !spare.empty()) {
    registers_ = std::move(spare.back());
    spare.pop_back();
  }
  registers_.push_back(Ref::borrow(target));
  for (size_t i = 0; i < positional + tuple_items(keywords).size(); ++i)
    registers_.push_back(Ref::borrow(arguments[i]));
}

Walk::~Walk() {
  for (Stats* stats : {&function_.stats(), &process_stats()}) {
    ++(served_ == Served::Replay      ? stats->replays
       : served_ == Served::Recording ? stats->recordings
                                      : stats->fallbacks);
  }
  const bool is_in_vain =
      served_ != Served::Replay && !function_.gave_up_.empty() && !function_.options_.fullgraph;
  function_.calls_in_vain_ = is_in_vain ? function_.calls_in_vain_ + 1 : 0;
  registers_.clear();
  constexpr size_t kMostSpare = 8;
  if (spare_registers().size() < kMostSpare) spare_registers().push_back(std::move(registers_));
}

Ref Walk::run() {
  while (true) {
    const Segment* segment = interruption_ ? nullptr : replay();
    if (segment == nullptr) {
      const bool at_entry = junction_->snapshot.frames.empty() && !interruption_;
      if (const char* limit =
              function_.gave_up_.empty() ? trace_->exceeded_limit(*junction_) : nullptr)
        give_up_at_junction(limit);
      if (const char* mode = at_entry ? Modes::current().intercepted_by : nullptr)
        return fall_back("it was called under " + std::string(mode));
      if (!at_entry || function_.gave_up_.empty()) segment = record();
      if (segment == nullptr)
        return fall_back(function_.gave_up_.empty() ? "memory ran out" : function_.gave_up_);
    }
    Builder builder(segment->blueprint, registers_);
    apply_effects(*segment, builder);
    const Exit& exit = segment->exit;
    if (exit.kind == Exit::Kind::Return || exit.kind == Exit::Kind::Raise)
      return finish(exit, builder);
    pass_exit(exit, builder);
  }
}

const Segment* Walk::replay() {
  const size_t inputs = registers_.size();
  const Modes modes = Modes::current();
  // By index, because a check may let another thread publish.
  const std::vector<const Segment*>& alternatives = junction_->alternatives[raised_ ? 1 : 0];
  for (size_t i = 0; i < alternatives.size(); ++i) {
    const Segment* segment = alternatives[i];
    if (segment->checks.modes != modes) continue;
    registers_.resize(segment->register_count);
    Program::Attempt attempt(segment->program.get(), registers_);
    bool passed = false;
    try {
      passed = passes(*segment, registers_, attempt);
    } catch (const std::exception& error) {
      give_up_in_checks(error);
    }
    if (passed) {
      const Program::Outcome outcome = attempt.run();
      if (outcome == Program::Outcome::Done) {
        ++segment->notes.replays;
        return segment;
      }
      if (outcome == Program::Outcome::Raised) {
        interruption_ = take_exception();
      } else {
        // The interpreter meets the error again, and records that op as a call that may raise.
        Trace::retire(*junction_, raised_, *segment);
        retired_ = {segment, std::nullopt, "no op of the graph raises"};
      }
      registers_.resize(inputs);
      return nullptr;
    }
    registers_.resize(inputs);
  }
  return nullptr;
}

const Segment* Walk::record() {
  served_ = std::max(served_, Served::Recording);
  const bool keeps =
      function_.gave_up_.empty() && junction_ != loose_junction_.get() && !interruption_;
  std::optional<Miss> miss = std::exchange(retired_, std::nullopt);
  if (keeps && !miss) miss = find_miss(junction_->alternatives[raised_ ? 1 : 0], registers_);
  recorded_ = Interpreter(keeps ? trace_.get() : nullptr, *junction_, registers_, interruption_)
                  .run(raised_);
  give_up(recorded_.gives_up, recorded_.site);
  if (!recorded_.replayable) return recorded_.segment.get();
  if (recorded_.is_too_deep)
    warn_once(recorded_.segment->exit.site,
              "runs part of " + title_of(target_) +
                  " as ordinary Python, because its calls are nested too deeply");
  recorded_.segment->notes.miss = std::move(miss);
  const Segment& segment = trace_->publish(*junction_, raised_, std::move(recorded_.segment));
  try {
    if (observer()) construct(observer().get(), target_, export_segment(segment, target_, false));
  } catch (const PythonError&) {
    // The segment's work has been done, so its effects have to follow.
    PyErr_WriteUnraisable(target_);
  }
  return &segment;
}

void Walk::pass_exit(const Exit& exit, Builder& builder) {
  std::optional<Recorded::Outcome> outcome = std::exchange(recorded_.outcome, std::nullopt);
  Registers carried = builder.get_all(exit.carried);
  const Ref handled = Ref::borrow(builder.get(exit.handled));
  if (exit.count == Exit::Count::Fallback) note_fallback(exit.located_reason());
  if (refuse(exit)) {
    outcome = {refusal_, true};
  } else if (exit.count == Exit::Count::Residual || exit.count == Exit::Count::FillsCache) {
    ++function_.stats().residual_calls;
    ++process_stats().residual_calls;
  }

  if (exit.kind == Exit::Kind::Call && !outcome) {
    const Ref callable = Ref::borrow(builder.get(exit.call.callable));
    const std::vector<Ref> arguments = builder.get_all(exit.call.arguments);
    LinkedFrames frames;
    for (const VisibleFrame& frame : exit.frames) {
      frames.push(make_frame(builder.get(frame.code), builder.get(frame.globals), frame.offset,
                             builder.get_all(frame.variables)));
    }
    // What the program has let go must be free before the call can look.
    registers_.clear();
    const HandledException handling(handled.get());
    PyObject* keywords = exit.call.keywords.get();
    Ref result =
        Ref::steal(PyObject_Vectorcall(callable.get(), as_arguments(arguments.data()),
                                       arguments.size() - tuple_items(keywords).size(), keywords));
    const bool raised = !result || PyErr_CheckSignals() < 0;
    outcome = {raised ? take_program_exception() : std::move(result), raised};
  } else if (outcome && outcome->raised && handled && handled.get() != outcome->object.get()) {
    PyException_SetContext(outcome->object.get(), Py_NewRef(handled.get()));
  } else if (!outcome && PyErr_CheckSignals() < 0) {
    outcome = {take_exception(), true};
  }

  registers_.assign(std::make_move_iterator(carried.begin()),
                    std::make_move_iterator(carried.end()));
  raised_ = outcome && outcome->raised;
  if (outcome) registers_.push_back(std::move(outcome->object));
  junction_ = exit.next;
  if (recorded_.loose_junction) loose_junction_ = std::move(recorded_.loose_junction);
}

Ref Walk::finish(const Exit& exit, Builder& builder) {
  Ref value = Ref::borrow(builder.get(exit.value));
  if (interruption_) refusal_ = std::move(interruption_);
  if (!refusal_ && function_.options_.fullgraph && recorded_.segment &&
      !function_.gave_up_.empty()) {
    refusal_ = refusal_of_whole_call(function_.gave_up_);
  }
  if (exit.kind == Exit::Kind::Return && !refusal_) return value;
  registers_.clear();
  restore_exception(refusal_ ? refusal_ : value);
  throw PythonError();
}

}  // namespace firesteel
