#include "replay/walk.h"

#include <c10/util/ScopeExit.h>

#include <bit>

#include "bytecode/eval_loop.h"
#include "bytecode/frames.h"
#include "policy/policy.h"
#include "python/building.h"
#include "replay/stance.h"
#include "report/export.h"
#include "report/find_miss.h"
#include "report/original.h"

namespace firesteel {
namespace {

constexpr size_t kMostSpare = 8;

thread_local Walk* walk_in_real_call = nullptr;

// The GIL guards this. It spares a call the allocation of its registers.
std::vector<Registers>& spare_registers() {
  // At its full size, so that a destructor can add to it when memory has run out.
  static auto& spare = *new std::vector<Registers>(kMostSpare);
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

Walk::Walk(CompiledFunction& function, PyObject* original, PyObject* const* arguments,
           size_t positional, PyObject* keywords, bool is_callback)
    : function_(function),
      trace_(function.trace_),
      original_(original),
      arguments_(arguments),
      positional_(positional),
      keywords_(keywords),
      is_callback_(is_callback),
      caller_(is_callback && calling_function() == &function ? walk_in_real_call : nullptr),
      refuses_(function.options_.fullgraph && (!is_callback || caller_ != nullptr)),
      junction_(&trace_->entry(positional, keywords, is_callback)) {
  if (std::vector<Registers>& spare = spare_registers(); !spare.empty()) {
    registers_ = std::move(spare.back());
    spare.pop_back();
  }
  registers_.push_back(Ref::borrow(original));
  for (size_t i = 0; i < positional + tuple_items(keywords).size(); ++i)
    registers_.push_back(Ref::borrow(arguments[i]));
}

CompiledFunction* Walk::calling_function() {
  return walk_in_real_call == nullptr ? nullptr : &walk_in_real_call->function_;
}

void Walk::count_call() {
  for (Stats* stats : {&function_.stats(), &process_stats()}) {
    ++(served_ == Served::Replayed      ? stats->replays
       : served_ == Served::Interpreted ? stats->recordings
                                        : stats->fallbacks);
  }
  const bool is_in_vain =
      served_ != Served::Replayed && function_.gave_up_ && !function_.options_.fullgraph;
  function_.calls_in_vain_ = is_in_vain ? function_.calls_in_vain_ + 1 : 0;
}

Walk::~Walk() {
  if (!is_callback_) count_call();
  if (caller_ != nullptr && served_ == Served::Interpreted)
    caller_->served_ = std::max(caller_->served_, served_);
  registers_.clear();
  if (spare_registers().size() < kMostSpare) spare_registers().push_back(std::move(registers_));
}

Ref Walk::run() {
  try {
    return follow_trace();
  } catch (const std::bad_alloc&) {
    // There was no memory even to unwind the program, whose `no_grad` would last for good.
    if (grad_at_entry_) set_grad_mode(*grad_at_entry_);
    throw;
  }
}

Ref Walk::follow_trace() {
  while (true) {
    const Ending* ending = interruption_ ? nullptr : replay();
    Keeping keeping = Keeping::All;
    if (ending == nullptr && recomputation_) ending = step_under_checkpoint(keeping);
    if (ending == nullptr) {
      const bool at_entry = junction_->snapshot.frames.empty() && !interruption_;
      if (const Reason* limit = function_.gave_up_ ? nullptr : trace_->exceeded_limit(*junction_))
        give_up_at_junction(*limit);
      const char* mode = at_entry ? Modes::current().intercepted_by : nullptr;
      if (mode == Modes::kReplacedKernel)
        return fall_back(Stop("called_under_replaced_kernel"_reason));
      if (mode != nullptr) return fall_back(Stop("called_under_mode"_reason, {mode}));
      if (const Stance stance = is_exported() || is_callback_ ? Stance::Default : current_stance();
          stance != Stance::Default) {
        refuses_ = false;
        keeping = Keeping::Nothing;
        if (at_entry && stance == Stance::FailOnRecompile) refuse_to_record();
        if (at_entry) return fall_back(Stop("stance_asks_for_eager"_reason));
      }
      if (!at_entry || !function_.gave_up_) ending = record(keeping);
      if (ending == nullptr)
        return fall_back(function_.gave_up_ ? function_.gave_up_ : Stop("out_of_memory"_reason));
    }
    if (is_exported() && !is_callback_) {
      construct(function_.options_.exporter.get(),
                recorded_.replayable && !recorded_.segment
                    ? export_for_symbols(trace_, *static_cast<const Segment*>(ending), registers_)
                    : Ref());
    }
    Builder builder(ending->blueprint, registers_);
    apply_effects(*ending, builder);
    const Exit& exit = ending->exit;
    if (exit.kind == Exit::Kind::Return || exit.kind == Exit::Kind::Raise)
      return finish(exit, builder);
    pass_exit(exit, builder);
  }
}

const Ending* Walk::replay() {
  if (is_exported()) return nullptr;
  const Modes modes = Modes::current();
  if (!grad_at_entry_) {
    grad_at_entry_ = modes.grad;
    if (modes.under_checkpoint) recomputation_ = std::make_unique<Recomputation>(trace_);
  }
  if (recomputation_) return nullptr;
  const size_t inputs = registers_.size();
  // By index, because a check may let another thread publish.
  const std::vector<const Segment*>& alternatives = junction_->alternatives[raised_ ? 1 : 0];
  for (size_t i = 0; i < alternatives.size(); ++i) {
    const Segment* segment = alternatives[i];
    if (segment->checks.modes != modes) continue;
    Program::Attempt attempt(segment->program.get(), registers_);
    const bool passed = checks_pass(*segment, attempt);
    if (const Ending* ending = passed ? run_program(*segment, attempt) : nullptr) {
      ++segment->notes.replays;
      return ending;
    }
    registers_.resize(inputs);
    if (passed) break;
  }
  return nullptr;
}

bool Walk::checks_pass(const Segment& segment, Program::Attempt& attempt) {
  registers_.resize(segment.register_count);
  try {
    return passes(segment, registers_, attempt);
  } catch (const std::exception& error) {
    give_up_in_checks(error);
    return false;
  }
}

// Null if the interpreter has to do the segment's work.
const Ending* Walk::run_program(const Segment& segment, Program::Attempt& attempt,
                                bool drops_results) {
  const Timing& timing = segment.timing;
  if (!segment.program) return &segment;
  if (!timing.updates.empty() && has_other_threads() && attempt.may_let_threads_run()) {
    // The next recording keeps those reads and writes apart from the tensor work.
    trace_->cuts.insert(timing.updates.begin(), timing.updates.end());
    retire(segment, "no other thread could come between a read and a write");
    return nullptr;
  }
  const CountingOps counting(function_.op_counts());
  switch (attempt.run({!timing.updates.empty(), !timing.moments.empty(), drops_results})) {
    case Program::Outcome::Done: return &segment;
    case Program::Outcome::Exited: return take_node_exit(segment, attempt.failure());
    case Program::Outcome::Raised:
      interruption_ = {take_exception(), timing.moments.empty() ? 0 : timing.first_irreversible};
      break;
    case Program::Outcome::Signalled: {
      uint32_t moment = 0;
      for (const uint16_t site : attempt.signalled_at()) {
        if (site < timing.moments.size() && (moment == 0 || timing.moments[site] < moment))
          moment = timing.moments[site];
      }
      interruption_ = {{}, moment};
      break;
    }
    case Program::Outcome::Refused:
      // The interpreter meets the error again, and records that op as a call that may raise.
      retire(segment, "no op of the graph raises");
      break;
  }
  return nullptr;
}

const Ending* Walk::take_node_exit(const Segment& segment, Program::Failure& failure) {
  const NodeExit& node_exit = segment.node_exits[failure.exit];
  if (failure.has_changed_layout) Trace::retire(*junction_, raised_, segment);
  registers_ = node_exit.registers_from(registers_, std::move(failure.kept));
  if (node_exit.exit.kind != Exit::Kind::Call) recorded_.outcome = {std::move(failure.error), true};
  return &node_exit;
}

void Walk::retire(const Segment& segment, const char* assumption) {
  Trace::retire(*junction_, raised_, segment);
  retired_ = {&segment, std::nullopt, assumption};
}

const Segment* Walk::record(Keeping keeping, Repetition* repetition) {
  served_ = std::max(served_, Served::Interpreted);
  const bool keeps = keeping != Keeping::Nothing && !function_.gave_up_ &&
                     junction_ != loose_junction_.get() && !interruption_;
  std::optional<Miss> miss = std::exchange(retired_, std::nullopt);
  if (keeps && !miss && !is_exported())
    miss = find_miss(junction_->alternatives[raised_ ? 1 : 0], registers_);
  recorded_ = Interpreter(keeps ? trace_.get() : nullptr, *junction_, registers_, interruption_)
                  .run(raised_, repetition);
  // The segment has ended early. A signal is handled at its exit, and an error at the next op.
  if (interruption_) interruption_->moment = 0;
  if (interruption_ && !interruption_->error) interruption_.reset();
  give_up(recorded_.gives_up, recorded_.site);
  if (!recorded_.replayable || keeping != Keeping::All) return recorded_.segment.get();
  if (recorded_.is_too_deep)
    function_.warn_once(original_, recorded_.segment->exit.site,
                        "runs part of " + title_of(original_) + " as ordinary Python",
                        Stop("calls_too_deep"_reason));
  recorded_.segment->notes.miss = std::move(miss);
  const Segment& segment = trace_->publish(*junction_, raised_, std::move(recorded_.segment));
  try {
    if (observer() && !is_exported())
      construct(observer().get(), original_, export_segment(segment, original_, false));
  } catch (const PythonError&) {
    // The segment's work has been done, so its effects have to follow.
    PyErr_WriteUnraisable(original_);
  }
  return &segment;
}

void Walk::count(const Exit& exit) {
  using enum Exit::Count;
  if (exit.kind != Exit::Kind::Call || exit.count == Fallback ||
      (exit.hands_over && exit.count == None))
    return;
  for (Stats* stats : {&function_.stats(), &process_stats()})
    ++(exit.count == None ? stats->direct_calls : stats->residual_calls);
}

void Walk::pass_exit(const Exit& exit, Builder& builder) {
  std::optional<Recorded::Outcome> outcome = std::exchange(recorded_.outcome, std::nullopt);
  if (stop_ && !exit.hands_over) outcome = {std::move(stop_), true};
  Registers carried = builder.get_all(exit.carried);
  const Ref handled = Ref::borrow(builder.get(exit.handled));
  if (exit.count == Exit::Count::Fallback) {
    Stop located = exit.stop;
    located.message = exit.located_reason();
    note_fallback(located);
  }
  if (refuse(exit)) {
    outcome = {refusal_, true};
  } else {
    count(exit);
  }

  // A frame that is on its way to CPython is in no snapshot, so only CPython can raise in it.
  if (!outcome && !exit.hands_over) {
    if (Ref exception = run_signal_handlers()) outcome = {std::move(exception), true};
  }

  if (exit.kind == Exit::Kind::Call && !outcome) {
    const auto leave = c10::make_scope_exit(
        [outer = std::exchange(walk_in_real_call, this)] { walk_in_real_call = outer; });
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
    Ref result = call_python(callable.get(), as_arguments(arguments.data()),
                             arguments.size() - tuple_items(keywords).size(), keywords);
    Ref exception = result ? run_signal_handlers() : take_program_exception();
    const bool raised = static_cast<bool>(exception);
    outcome = {raised ? std::move(exception) : std::move(result), raised};
  } else if (outcome && outcome->raised && handled && handled.get() != outcome->object.get()) {
    PyException_SetContext(outcome->object.get(), Py_NewRef(handled.get()));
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
  if (interruption_) refusal_ = std::move(interruption_->error);
  if (stop_) refusal_ = std::move(stop_);
  if (!refusal_ && refuses_ && recorded_.segment && function_.gave_up_) {
    refusal_ = refusal_of_whole_call(function_.gave_up_);
  }
  if (exit.kind == Exit::Kind::Return && !refusal_) return value;
  registers_.clear();
  restore_exception(refusal_ ? refusal_ : value);
  throw PythonError();
}

}  // namespace firesteel
