// A call under a checkpoint that is not reentrant.
//
// torch runs it twice, and pairs what the two runs save by its order. A plan saves other tensors
// than eager does. So the first run notes the segments that it replays, up to the first that it has
// to interpret, and the second runs just those plans, and eager's ops from there on.
//
// What must stay true:
// - A noted plan runs again even where its checks now fail. Then it runs on what it had at first,
//   only for the sake of what it saves, and the interpreter does the segment's work unseen by
//   torch.
// - The note keeps no tensor alive that has a history. Such a tensor is computed again, and its
//   history may lead back to the note.
// - torch stops the second run at the last save. A segment ends there or only returns (see
//   interpreter/checkpoints.cpp), so the stop can wait for the segment's end.
#pragma once

#include "trace/trace.h"

namespace firesteel {

class Recomputation {
 public:
  struct Step {
    // What the plan reads from a register: the tensor at a position among the junction's, or else
    // an object.
    struct Input {
      int32_t in_register;
      Ref object;
      bool is_weak = false;
      size_t position = 0;
      std::optional<TensorGuard> guard;
    };
    std::shared_ptr<Trace> trace;
    const Segment* segment;
    bool follows_error;
    std::vector<Input> inputs;
  };

  explicit Recomputation(std::shared_ptr<Trace> trace);
  ~Recomputation();
  Recomputation(const Recomputation&) = delete;
  Recomputation& operator=(const Recomputation&) = delete;

  [[nodiscard]] bool is_second_run() const { return is_second_run_; }
  // Whether a plan may still run.
  [[nodiscard]] bool replays() const { return replays_; }
  void stop_replaying() { replays_ = false; }

  // These go around a plan. In the second run, the former says whether torch's stop will be due
  // after it, and the latter gives that stop.
  bool before_plan();
  Ref after_plan(bool is_done);

  // In the first run. The first `inputs` registers are the junction's.
  void note(const Segment& segment, bool follows_error, const Registers& registers, size_t inputs);
  // In the second. Null if the first did not replay here.
  const Step* next_step(const Junction& junction, bool follows_error);
  // Runs the plan for its saves. It leaves no other trace.
  static void save_again(const Step& step, const Registers& inputs);

 private:
  std::shared_ptr<Trace> trace_;
  Ref ledger_;  // See python/firesteel/_checkpoints.py.
  Ref steps_;
  Py_ssize_t next_ = 0;
  bool is_second_run_, replays_ = true;
};

}  // namespace firesteel
