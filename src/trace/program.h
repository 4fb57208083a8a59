// The tensor work of a segment: a plan, and the registers that it reads and fills.
#pragma once

#include <memory>
#include <string>

#include "trace/blueprint.h"

namespace firesteel {

struct Graph;
struct Plan;

class Program {
 public:
  enum class Outcome : uint8_t {
    Done,
    Refused,  // It failed and left no trace, so the interpreter can do the work again.
    Raised,   // The error indicator is set, and part of the work may have happened.
  };

  Program(Graph graph, std::vector<int32_t> inputs, std::vector<int32_t> outputs);
  ~Program();

  // The plan takes for granted that an input that it writes overlaps no other input.
  [[nodiscard]] bool accepts(const Registers& registers) const;
  Outcome run(Registers& registers) const;
  [[nodiscard]] const std::vector<int32_t>& inputs() const { return inputs_; }
  [[nodiscard]] std::string describe() const;
  [[nodiscard]] size_t size() const;

 private:
  [[nodiscard]] bool written_input_overlaps(const Registers& registers) const;

  std::unique_ptr<const Plan> plan_;
  std::vector<int32_t> inputs_, outputs_;
  std::vector<bool> written_;  // By input; empty if there is nothing to check.
};

// Whether a graph can take the Python number as an input.
bool is_graph_number(PyObject* number);

// Whether a result of the op has ever changed its layout under unchanged operands.
bool has_unstable_layout(const std::string& op_name);

}  // namespace firesteel
