#pragma once

#include "interpreter/interpreter.h"
#include "replay/compiled_function.h"
#include "replay/recomputation.h"

namespace firesteel {

// One call's way through a trace. At each junction it replays the segment whose checks pass, or has
// the interpreter record another. Effects and exits run here in both cases.
class Walk {
 public:
  Walk(CompiledFunction& function, PyObject* original, PyObject* const* arguments,
       size_t positional, PyObject* keywords, bool is_callback = false);
  ~Walk();
  Walk(const Walk&) = delete;
  Walk& operator=(const Walk&) = delete;

  Ref run();

  // The function whose real call this thread is in, if any.
  static CompiledFunction* calling_function();

 private:
  enum class Served : uint8_t { Replayed, Interpreted, FellBack };
  enum class Keeping : uint8_t { All, Junctions, Nothing };

  // walk.cpp
  Ref follow_trace();
  void count_call();
  [[nodiscard]] bool is_exported() const { return trace_->settings.is_exported; }
  const Ending* replay();
  bool checks_pass(const Segment& segment, Program::Attempt& attempt);
  const Ending* run_program(const Segment& segment, Program::Attempt& attempt,
                            bool drops_results = false);
  const Ending* take_node_exit(const Segment& segment, Program::Failure& failure);
  void retire(const Segment& segment, const char* assumption);
  const Segment* record(Keeping keeping, Repetition* repetition = nullptr);
  void count(const Exit& exit);
  void pass_exit(const Exit& exit, Builder& builder);
  Ref finish(const Exit& exit, Builder& builder);

  // under_checkpoint.cpp
  const Ending* step_under_checkpoint(Keeping& keeping);
  const Ending* step_again(const Recomputation::Step& step);
  const Ending* run_between_hooks(const Segment& segment, Program::Attempt& attempt);

  // giving_up.cpp
  void give_up_in_checks(const std::exception& error);
  void give_up_at_junction(const Reason& limit);
  void give_up(const Stop& stop, const Site& site);
  Ref fall_back(const Stop& stop);
  void note_fallback(const Stop& stop);
  bool refuse(const Exit& exit);
  [[noreturn]] void refuse_to_record();
  [[nodiscard]] Ref refusal_of_whole_call(const Stop& stop) const;

  CompiledFunction& function_;
  const std::shared_ptr<Trace> trace_;
  PyObject* original_;
  PyObject* const* arguments_;
  size_t positional_;
  PyObject* keywords_;
  // A callback counts as part of the call that it serves, if that is still under way.
  const bool is_callback_;
  Walk* const caller_;
  bool refuses_;  // What fullgraph does not allow.
  std::unique_ptr<Recomputation> recomputation_;
  Ref stop_;  // Of a recomputation. It is raised at the segment's exit.

  Junction* junction_;
  bool raised_ = false;  // The last register holds an exception.
  Registers registers_;
  std::optional<Interruption> interruption_;
  std::optional<Miss> retired_;
  Recorded recorded_;
  std::unique_ptr<Junction> loose_junction_;
  Served served_ = Served::Replayed;
  std::optional<bool> grad_at_entry_;
  Ref refusal_;  // The error of fullgraph, which the program must not be able to swallow.
};

}  // namespace firesteel
