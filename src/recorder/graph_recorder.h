// Turns calls of torch's bindings into the nodes of one graph, by watching the dispatcher.
#pragma once

#include <memory>
#include <optional>

#include "trace/program.h"

namespace firesteel {

class GraphRecorder {
 public:
  // A tensor from outside the graph, or a number that changes between calls.
  struct Input {
    PyObject* object;
    int32_t in_register;
  };
  struct Call {
    PyObject* callable;
    std::span<const Ref> arguments;
    PyObject* keywords;
    std::vector<Input> tensors;
    std::vector<Input> varying_numbers;
    std::vector<PyObject*> fixed_numbers;
    bool (*may_do_nothing)(PyObject* callable) = nullptr;
  };
  struct Outcome {
    Ref result;  // Null if the call raised; the error indicator is then set.
    // If not null, why the graph does not hold the call. A replay has to make it again.
    const char* left_out = nullptr;
    bool sizes_may_vary = false;
  };

  GraphRecorder();
  ~GraphRecorder();

  // Makes the call for real.
  Outcome record(const Call& call);

  // For a number in a tensor from outside: the integer that the graph has added to it so far. Empty
  // if the graph has done anything else to it.
  std::optional<int64_t> increment_of(const Input& counter);

  void add_output(PyObject* tensor, int32_t to_register);
  [[nodiscard]] bool has_irreversible_work() const;
  [[nodiscard]] size_t size() const;
  // Null if there is no tensor work.
  std::unique_ptr<Program> finish();

  class State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace firesteel
