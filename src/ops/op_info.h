// What is known of each op: one row, in its family's file under families/. An op without a row may
// write, alias, keep or raise, and torch runs and differentiates it.
#pragma once

#include <optional>

#include "ops/forms.h"

namespace firesteel {

enum class OpClass : uint8_t {
  Unknown,
  View,     // Where a result shares its first operand's memory, the op only describes a layout.
  Total,    // Layouts decide the results' layouts, and whether the op raises.
  Checked,  // As Total, but the op may raise on its data.
};

// The nodes that an op's loop is for.
enum class LoopTypes : uint8_t {
  Floats,      // Those that give floats, from operands of any dtype.
  Comparison,  // Those that give bools from floats.
  Logic,       // Those that have only bools.
  Lookup,      // Those that pick floats by index. A bad index is an assertion on the device.
};

// The dtype in which an op's derivative rule works.
enum class Precision : uint8_t {
  OfResult,  // Each op of the rule rounds, as eager's do. Elementwise operands are promoted to it.
  Full,      // Eager has one kernel for it, which computes half precision in float32.
  Own,       // The rule sees each tensor in its own dtype.
};

class Derivation;
class GraphBuilder;
class LoopBuilder;

// It sees no results.
using NodeTest = bool (*)(const Graph&, const Node&);
// Sets the sizes and strides of the one result. False if it cannot tell, or if the op would raise.
using LayoutRule = bool (*)(const Graph&, const Node&, Layout& result);
// False, before it has looked at a gradient, if it does not cover the node.
using DerivativeRule = bool (*)(Derivation&);
// Gives the term of the result, or an invalid one if it does not cover the node.
using LoopRule = Term (*)(LoopBuilder&);
template <typename SomeForm>
using FormRule = std::optional<SomeForm> (*)(const Graph&, const Node&);
// Appends nodes that replace the given one, or appends nothing and returns false.
using Rewrite = bool (*)(GraphBuilder&, const Node&);

struct OpRow {
  // ATen's, separated by spaces and without overloads. `add` also stands for `add_`.
  std::string_view names;
  bool (*covers)(const c10::FunctionSchema&) = nullptr;  // Where it is not for every overload.

  // Effects.
  OpClass op_class = OpClass::Unknown;
  bool raises_on_integers = false;  // Division by zero, or a negative power.
  bool raises_on_numbers = false;   // That its dtype can hold, such as bounds in the wrong order.
  NodeTest raises_if = nullptr;     // Picks the nodes of a View or a Total op that may raise.
  bool updates_statistics = false;  // Writes `running_mean` and `running_var`, unlike its schema.
  bool fills_cache = false;         // Or spends a tape. It stays even if nothing reads its result.
  bool foreign = false;             // It may run any code.
  // Where sizes are fixed, a graph gets the ops that torch makes it of, which have rules.
  bool is_seen_through = false;

  // Layouts.
  NodeTest data_decides_if = nullptr;  // Picks the nodes whose operands' layouts do not tell them.
  bool pointwise = false;              // So its number operands decide no layout.
  bool keeps_order = false;            // Its result has its channels last if its operand has.
  LayoutRule layout = nullptr;

  // Its derivative.
  DerivativeRule derive = nullptr;
  // Where no loop would fuse that rule's ops: eager's one op, on tensors that the rule reads too.
  DerivativeRule derive_unfused = nullptr;
  bool is_composite = false;  // Devices differ in what it saves, so the rule waits for a target.
  bool is_always_opened = false;  // If a target has a rule for that, then also off the tape.
  Precision precision = Precision::OfResult;

  // Its forms: at most one kind, or else a restatement as ops that have forms.
  LoopRule loop = nullptr;
  LoopRule second_loop = nullptr;  // For a node that the first, or a target, declines.
  LoopTypes loop_types = LoopTypes::Floats;
  // At a NaN in the second operand, ATen's vector code and its scalar code differ. The loop
  // follows the former.
  bool differs_at_nan = false;
  FormRule<ProductForm> product = nullptr;
  FormRule<AttentionForm> attention = nullptr;
  FormRule<ConvolutionForm> convolution = nullptr;
  FormRule<RowsForm> rows = nullptr;
  FormRule<ResampleForm> resample = nullptr;
  Rewrite lower = nullptr;

  [[nodiscard]] std::vector<std::string_view> each_name() const;
};

// An overload's row, if it has one, and what its schema and its tags say.
struct OpInfo : OpRow {
  bool seeded = false;
  bool changes_layout = false;  // Of an operand.
  bool leaves_uninitialized = false;
};

struct Family {
  std::string_view name;
  std::vector<OpRow> rows;
};
std::span<const Family> families();

const OpInfo& op_info(const c10::OperatorHandle& op);

// By its name, with the overload after a dot. ATen's need no namespace.
c10::OperatorHandle find_op(std::string_view name);

// The op of the nodes that have a region.
c10::OperatorHandle join_op();

// Autocast's cast of a weight, through autocast's own cache.
c10::OperatorHandle cached_cast_op();

// (scores, seen, value): the end of flex attention.
c10::OperatorHandle attend_op();

// A mark says which exit holds from there on, or -1 for none. Its operands are what that keeps.
c10::OperatorHandle exit_mark_op();
inline bool is_exit_mark(const Node& node) { return node.op == exit_mark_op(); }

// Without its namespace and its overload.
std::string_view name_of(const c10::OperatorHandle& op);
inline std::string_view name_of(const Node& node) { return name_of(node.op); }

// The argument that the op's schema calls `name`, if any.
const Argument* find_argument(const Node& node, std::string_view name);

// None unless there is such an argument and it is a constant.
inline c10::IValue constant_of(const Node& node, std::string_view name) {
  const Argument* argument = find_argument(node, name);
  return argument == nullptr ? c10::IValue() : argument->constant;
}

}  // namespace firesteel
