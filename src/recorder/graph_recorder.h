// Turns calls of torch's bindings into the nodes of one graph, by watching the dispatcher.
//
// torch has thousands of bindings, each with its own parsing, defaults and promotion. None of that
// is repeated here. The call is made for real, on the program's tensors, while a hook at the top of
// the dispatcher notes the ops that it comes to, composite ones whole. So the first call's results,
// errors, warnings and random draws are eager's own, and each layout in the graph was seen and not
// predicted.
//
// The price is that the recorder learns only afterwards whether a graph can hold the call. A
// binding may read data, fill a tensor from Python numbers, or choose its ops by a size, all above
// the dispatcher. So a call has to account for itself: each tensor that goes in or comes out must
// be known, and each varying number must be found among the op's arguments. If anything is left
// over, the call's nodes are taken back and the outcome gives the reason. The segment then ends
// with that call, which a replay makes directly. To leave a call out is always right, and only
// slower.
//
// What must stay true:
// - A call is made exactly once, whether or not it is left out, and is in the graph whole or not at
//   all.
// - The inputs' layouts, and the sizes and numbers that the graph is told vary, decide every other
//   layout. An op whose result depends on data for its shape is left out.
// - Until the graph has drawn random numbers or written to a tensor from outside, a failed replay
//   can be abandoned and interpreted again. From then on, a node that may raise has an exit of its
//   own, or its call is left out.
// - Tensors and storages are held weakly, so that memory is freed when eager would free it, and an
//   address is never taken for that of an earlier tensor.
// - Tensors that share a storage have one storage id, by which the passes order reads and writes.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>

#include "trace/program.h"
#include "trace/reasons.h"

namespace firesteel {

struct Site;

class GraphRecorder {
 public:
  // A tensor from outside the graph.
  struct Input {
    PyObject* object;
    int32_t in_register;
    bool flexible = false;  // Its sizes and strides may change.
  };
  struct Number {
    PyObject* object;
    int32_t in_register;  // -1 unless it varies.
    bool is_size;         // It comes from sizes that change.
    // Where it is in the call.
    std::string_view keyword;
    int32_t position;
    bool in_sequence;
  };
  struct Call {
    PyObject* callable;
    std::span<const Ref> arguments;
    PyObject* keywords;
    std::vector<Input> tensors;
    std::vector<Number> numbers;  // All among the arguments, in order.
    bool has_flexible_tensor = false;
    uint16_t site = 0;
    bool has_own_site = false;  // Then a value that it writes takes the site too.
    bool may_have_exit = false;
    bool shows_casts = false;  // Those of autocast become nodes.
    bool (*may_do_nothing)(PyObject* callable) = nullptr;
    // It is made under a transform of torch.func, which may dispatch any ops or none. No size and
    // no number varies.
    bool is_transformed = false;
    bool is_in_cycle = false;  // A number that varies may then count its turns.
    bool is_trial = false;     // An op that would show raises instead.
    // If set, it is told how many tensors an op gives in a list, and says whether that changes.
    std::function<bool(size_t count)> count_varies;
    // If set, it is asked once the call has been made. A reason that it gives comes before others.
    std::function<const Reason*()> is_left_out;

    [[nodiscard]] bool has_varying() const {
      return std::ranges::any_of(numbers, [](const Number& n) { return n.in_register >= 0; });
    }
  };
  // The way out of a call that may fail where the graph cannot be run again.
  enum class ExitKind : uint8_t {
    None,
    Raises,       // Its error is eager's, and is raised from there.
    RepeatsCall,  // Its results might only have other layouts, so it is made again for real.
  };
  struct Outcome {
    Ref result;  // Null if the call raised; the error indicator is then set.
    // If not null, why the graph does not hold the call. A replay has to make it again.
    const Reason* left_out = nullptr;
    bool sizes_may_vary = false;  // Although the operands' layouts stay.
    bool flexible = false;        // The results' sizes follow sizes that change.
    bool writes_outside = false;
    ExitKind exit = ExitKind::None;
  };

  GraphRecorder();
  ~GraphRecorder();

  // Makes the call for real.
  Outcome record(const Call& call);

  // The same for a function of torch.distributed. It becomes one node if it blocks.
  Outcome record_collective(const Call& call);

  // For a number in a tensor from outside: the integer that the graph has added to it so far. Empty
  // if the graph has done anything else to it.
  std::optional<int64_t> increment_of(const Input& counter);

  // The registers of the inputs that require grad.
  [[nodiscard]] std::vector<int32_t> inputs_with_gradients() const;
  // By input: whether a gradient from these outputs would reach it. Empty unless the graph has all
  // of them, and could take in that backward.
  [[nodiscard]] std::optional<std::vector<bool>> reached_by_gradients(
      std::span<const Ref> outputs, std::span<const Ref> inputs, bool create_graph,
      const GraphSettings& settings) const;

  // Lets the checks read a size of a tensor that the graph gives. Returns the query's index.
  int32_t add_query(PyObject* tensor, int64_t dim);
  void add_output(PyObject* tensor, int32_t to_register);
  // Has the last call's exit keep a tensor that the graph gives.
  void keep_for_exit(PyObject* tensor);
  [[nodiscard]] bool has_irreversible_work() const;
  [[nodiscard]] size_t input_count() const;
  [[nodiscard]] size_t size() const;
  // Null if there is no tensor work.
  std::unique_ptr<Program> finish(const GraphSettings& settings, std::span<const Site> sites);

  class State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace firesteel
