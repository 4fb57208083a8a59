// What is known of each ATen op. An op that no family lists may write, alias, keep or raise.
#pragma once

#include <optional>

#include "graph/graph.h"
#include "ops/forms.h"

namespace firesteel {

enum class OpClass : uint8_t {
  Unknown,
  View,     // Where a result shares its first operand's memory, the op only describes a layout.
  Total,    // Layouts decide the results' layouts, and whether the op raises.
  Checked,  // As Total, but the op may raise on its data.
};

class Derivation;
class FormBuilder;
class GraphBuilder;

struct OpInfo {
  OpClass op_class = OpClass::Unknown;
  bool raises_on_integers = false;  // Division by zero, or a negative power.
  bool raises_on_numbers = false;   // That its dtype can hold, such as bounds in the wrong order.
  bool updates_statistics = false;  // Writes `running_mean` and `running_var`, unlike its schema.
  // Picks the nodes of a View or a Total op that may raise after all. It sees no results.
  bool (*raises_if)(const Graph&, const Node&) = nullptr;
  bool (*fuse)(FormBuilder&) = nullptr;
  std::optional<ProductForm> (*product)(const Graph&, const Node&) = nullptr;
  std::optional<AttentionForm> (*attention)(const Graph&, const Node&) = nullptr;
  std::optional<ConvolutionForm> (*convolution)(const Graph&, const Node&) = nullptr;

  // The sizes and strides of the one result. False if it cannot tell, or if the op would raise.
  bool (*layout)(const Graph&, const Node&, Layout& result) = nullptr;
  // False, before it has looked at a gradient, if it does not cover the node.
  bool (*derive)(Derivation&) = nullptr;
  // These append nodes that replace the given one, or append nothing and return false. The first
  // brings out what a derivative needs; the second is for the sake of fusion.
  bool (*expose)(GraphBuilder&, const Node&) = nullptr;
  bool (*lower)(GraphBuilder&, const Node&) = nullptr;

  bool pointwise = false;  // So its number operands decide no layout.

  // Read from the schema and the tags.
  bool seeded = false;
  bool foreign = false;         // Not ATen's: it may run any code.
  bool changes_layout = false;  // Of an operand.
};

const OpInfo& op_info(const c10::OperatorHandle& op);

// By its name, with the overload after a dot. ATen's need no namespace.
c10::OperatorHandle find_op(std::string_view name);

// The op of the nodes that have a region.
c10::OperatorHandle join_op();

// A mark says which exit holds from there on, or -1 for none. Its operands are what that keeps.
c10::OperatorHandle exit_mark_op();
inline bool is_exit_mark(const Node& node) { return node.op == exit_mark_op(); }

// Without its namespace and its overload.
std::string_view name_of(const Node& node);

// The argument that the op's schema calls `name`, if any.
const Argument* find_argument(const Node& node, std::string_view name);

// None unless there is such an argument and it is a constant.
inline c10::IValue constant_of(const Node& node, std::string_view name) {
  const Argument* argument = find_argument(node, name);
  return argument == nullptr ? c10::IValue() : argument->constant;
}

}  // namespace firesteel
