// The tensor work of a segment: a plan, and the registers that it reads and fills.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "graph/acceleration.h"
#include "trace/blueprint.h"

namespace firesteel {

struct Freedoms;
struct Graph;
struct Plan;
class Backend;
class FrozenWeights;
class PlanCache;

class Program {
 public:
  enum class Outcome : uint8_t {
    Done,
    Refused,    // It failed and left no trace, so the interpreter can do the work again.
    Raised,     // The error indicator is set, and part of the work may have happened.
    Exited,     // A node with an exit has failed, and all before it is done. See `failure`.
    Signalled,  // It was abandoned, and left no trace, so that a signal's handler can run.
  };

  struct Failure {
    int32_t exit = -1;
    std::vector<Ref> kept;  // The tensors that the exit keeps alive.
    Ref error;
    bool has_changed_layout = false;  // Then the op has not raised, and the error is ours.
  };

  struct Conduct {
    bool keeps_gil = false;
    bool heeds_signals_at_once = false;  // Otherwise a short plan is finished first.
    bool drops_results = false;          // As in Overseer.
  };

  // By the graph's inputs and outputs, and by its variables.
  struct Homes {
    std::vector<int32_t> inputs, outputs, variables;
  };

  // One call's use of a program, from the checks on.
  class Attempt {
   public:
    Attempt(const Program* program, Registers& registers);
    ~Attempt();
    Attempt(const Attempt&) = delete;
    Attempt& operator=(const Attempt&) = delete;

    // A size of a tensor that the graph will give. Empty if the graph does not fit the call.
    std::optional<int64_t> size(size_t query);
    // Finds the plan. It takes for granted that an input that it writes overlaps no other input.
    bool accept();
    // These come after `accept`.
    [[nodiscard]] bool may_let_threads_run() const;
    Outcome run(Conduct conduct);
    // The same, after which the random state is as before.
    Outcome run_aside();
    // The sites of the ops that were under way when the signal came.
    [[nodiscard]] const std::vector<uint16_t>& signalled_at() const { return signalled_at_; }
    Failure& failure() { return *failure_; }

   private:
    struct Sizes;
    const Program* program_;
    Registers& registers_;
    std::unique_ptr<Sizes> sizes_;
    const Plan* plan_ = nullptr;
    std::vector<uint16_t> signalled_at_;
    std::optional<Failure> failure_;
  };

  enum class Kind : uint8_t {
    Ordinary,
    UndoesDraws,  // If it fails, the random state is put back, so its draws do not show.
    Unplanned,    // It never runs. Its graph is for another to take in.
  };

  Program(Graph graph, Freedoms freedoms, Homes homes, Kind kind);
  ~Program();

  [[nodiscard]] const Homes& homes() const { return homes_; }
  [[nodiscard]] std::string describe() const;
  // Where the sizes change: the one that ran last, or else one for the recorded sizes.
  [[nodiscard]] std::shared_ptr<const Plan> plan() const;
  [[nodiscard]] bool sizes_change() const { return plans_ != nullptr; }
  [[nodiscard]] size_t size() const;
  [[nodiscard]] const Graph& unplanned_graph() const { return *unplanned_; }
  [[nodiscard]] const Freedoms& unplanned_freedoms() const { return *freedoms_; }
  // By input.
  [[nodiscard]] bool writes(size_t input) const { return written_[input]; }

 private:
  [[nodiscard]] bool written_input_overlaps(const Graph& graph, const Registers& registers) const;

  // One of these is set.
  std::shared_ptr<const Graph> unplanned_;
  std::shared_ptr<const Plan> plan_;
  std::unique_ptr<PlanCache> plans_;
  std::shared_ptr<const Freedoms> freedoms_;  // Of the first.
  Homes homes_;
  std::vector<bool> written_;  // By input.
  bool checks_overlap_ = false;
  Kind kind_;
  bool calls_python_ = false;
};

// What all graphs of one trace share. The pointers may be null.
struct GraphSettings {
  std::shared_ptr<FrozenWeights> frozen_weights;
  std::shared_ptr<const Backend> backend;
  Acceleration acceleration;
  // The recording is no call of the program's, so it may do nothing that shows.
  bool is_trial = false;
  bool is_exported = false;
};

// Whether a graph can take the Python number as an input.
bool is_graph_number(PyObject* number);

// Whether a result of the op has ever changed its layout under unchanged operands.
bool has_unstable_layout(const std::string& op_name);

}  // namespace firesteel
