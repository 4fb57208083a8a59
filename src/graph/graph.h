// A straight-line program of ATen ops, with the layout of every tensor as a real run showed it.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "graph/acceleration.h"
#include "graph/layout.h"

namespace firesteel {

using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;

// A tensor, or a Python number that changes from call to call. An op that returns one of its
// operands, as in-place ops do, gives that operand's value again.
struct GraphValue {
  Layout layout;
  bool is_number = false;
  int32_t producer = -1;       // A node; -1 for inputs.
  ValueId storage = kNoValue;  // The first of the values that may share this one's memory.
  bool requires_grad = false;  // After the last write to it.
  bool is_weight = false;      // An input that is an nn.Parameter.
  bool reordered = false;      // Its strides are a target's choice, and not eager's.
  bool is_resized = false;     // The same recording gives it otherwise at other sizes.
  uint16_t site = 0;           // The line that it comes from, among those of its segment.
};

struct Argument {
  enum class Kind : uint8_t {
    Constant,
    Value,
    WrappedNumber,  // A number value where the schema wants a tensor.
    TensorList,
    OptionalTensorList,
    NumberList,  // The constant, with its items replaced where there is a number value.
  };
  Kind kind = Kind::Constant;
  c10::IValue constant;
  c10::SmallVector<ValueId, 1> values;

  static Argument of_constant(c10::IValue constant) {
    return {Kind::Constant, std::move(constant), {}};
  }
  static Argument of_value(ValueId value) { return {Kind::Value, {}, {value}}; }
  // The tensor or number that this argument is, if it is a single one.
  [[nodiscard]] ValueId value() const {
    return kind == Kind::Value || kind == Kind::WrappedNumber ? values[0] : kNoValue;
  }
  [[nodiscard]] bool is_none() const { return kind == Kind::Constant && constant.isNone(); }
};

struct Region;

struct Node {
  c10::OperatorHandle op;
  std::vector<Argument> arguments;
  c10::SmallVector<ValueId, 1> results;  // Lists are flattened; kNoValue for an undefined tensor.
  bool grad_enabled = false;
  bool taped = false;              // Autograd records this op.
  bool keeps_version = false;      // It writes as batch norm does, without telling autograd.
  bool is_below_autocast = false;  // Its casts, if any, are nodes before it.
  bool is_opened = false;          // A composite op that its target has left whole.
  // A bit for each argument, and the highest for the first result: the real run showed that
  // autograd did not keep that tensor's memory. It may have kept a copy.
  uint32_t unsaved = 0;
  static constexpr uint32_t kResultBit = 1U << 31U;
  int32_t exit = -1;  // Taken if it fails, where the graph cannot simply be run again.
  // Set on a node that computes nothing, but joins earlier nodes to autograd.
  std::shared_ptr<const Region> region;

  template <typename Visit>
  void for_each_operand(Visit visit) const {
    for (const Argument& argument : arguments) {
      for (const ValueId value : argument.values) {
        if (value != kNoValue) visit(value);
      }
    }
  }
};

class Backend;
class FrozenWeights;

struct Graph {
  std::string name;    // As reports and profilers give it.
  std::string origin;  // The line of its first op.
  uint16_t site = 0;   // For the values that are added next.
  std::vector<GraphValue> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<std::pair<ValueId, at::Tensor>> constants;  // They have no producer, like inputs.
  // By exit: the tensors that the program needs if one of its nodes fails.
  std::vector<std::vector<ValueId>> exits;
  std::shared_ptr<FrozenWeights> frozen_weights;  // Null unless they are.
  std::shared_ptr<const Backend> backend;
  Acceleration acceleration;

  // Adds a value with memory of its own, unless it names the `storage` that it shares.
  ValueId add_tensor(Layout layout, int32_t producer, ValueId storage = kNoValue);
  ValueId add_input(Layout layout, ValueId storage = kNoValue);
  ValueId add_number_input(c10::ScalarType dtype);

  // Says that the next values are made for the sake of that node of `source`.
  void stand_at(const Graph& source, const Node& node) {
    if (!node.results.empty() && node.results[0] != kNoValue)
      site = source.values[node.results[0]].site;
  }

  // Adds a node, as the producer of those of its results that are not its operands.
  void append(Node node);

  [[nodiscard]] const Layout& layout(ValueId value) const { return values[value].layout; }
  // Null for an argument that is no single tensor of the graph.
  [[nodiscard]] const Layout* layout(const Argument& argument) const {
    const ValueId value = argument.value();
    return value == kNoValue || values[value].is_number ? nullptr : &values[value].layout;
  }
  // That of the node's first result that is defined; null if there is none.
  [[nodiscard]] const Layout* result_layout(const Node& node) const {
    const auto first = std::ranges::find_if(node.results, [](ValueId v) { return v != kNoValue; });
    return first == node.results.end() ? nullptr : &layout(*first);
  }
  [[nodiscard]] ValueId storage(ValueId value) const { return values[value].storage; }
  // Whether the value's memory existed before the graph ran.
  [[nodiscard]] bool is_external(ValueId value) const {
    return values[values[value].storage].producer < 0;
  }
};

// What a pass asks of a device, which it knows nothing else of: whether it has kernels of ours.
using HasKernels = bool (*)(const Graph& graph, c10::Device device);

std::string to_string(const Graph& graph);
std::string to_string(const Graph& graph, const Node& node);

// Throws std::logic_error if a value is used before it is defined, or a node does not fit its op.
void verify(const Graph& graph);

}  // namespace firesteel
