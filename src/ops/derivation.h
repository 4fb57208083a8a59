// What a derivative rule works with: one forward node, and the backward graph under construction.
//
// A rule reads exactly the tensors that eager saves, and calls `keep` for those that it can do
// without. That list decides which writes make backward raise. Rules use differentiable ops only,
// so their graphs can be differentiated again.
#pragma once

#include <ATen/OpMathType.h>

#include "ops/graph_builder.h"
#include "ops/op_info.h"

namespace firesteel {

class Derivation {
 public:
  Derivation(const Graph& forward, const Node& node, GraphBuilder& builder, Precision precision)
      : builder(builder), forward(forward), node(node), precision_(precision) {
    builder.work_like(*forward.result_layout(node));
    if (precision_ == Precision::Full) builder.dtype = at::toOpMathType(builder.dtype);
  }
  virtual ~Derivation() = default;
  Derivation(const Derivation&) = delete;
  Derivation& operator=(const Derivation&) = delete;

  // These take no hold of a tensor.
  [[nodiscard]] bool is_tensor(size_t position) const {
    const ValueId value = node.arguments[position].value();
    return value != kNoValue && !forward.values[value].is_number;
  }
  [[nodiscard]] const Layout& layout(size_t position) const {
    return forward.layout(node.arguments[position].value());
  }
  [[nodiscard]] const Layout& result_layout(size_t index = 0) const {
    return forward.layout(node.results[index]);
  }
  // None if the op has no such argument, or if it is no constant.
  [[nodiscard]] c10::IValue constant(std::string_view name) const {
    return constant_of(node, name);
  }
  [[nodiscard]] bool wants(size_t position) const {
    return is_tensor(position) && wants_value(node.arguments[position].value());
  }

  Expr operand(size_t position) { return promoted(read(node.arguments[position])); }
  Expr operand(std::string_view name) {
    const Argument* argument = find_argument(node, name);
    return argument == nullptr ? Expr() : promoted(read(*argument));
  }
  // For an operand of which eager saves a view, and so goes on seeing its old `.data`.
  Expr viewed_operand(size_t position) {
    note_view(node.arguments[position].value());
    return operand(position);
  }
  Expr result(size_t index = 0) { return promoted(read(Argument::of_value(node.results[index]))); }
  Expr tensor(ValueId value) { return promoted(read(Argument::of_value(value))); }
  void keep(size_t position) { read(node.arguments[position]); }

  // Calls `make` only if the operand needs a gradient. Broadcasting and promotion are undone here.
  template <typename Make>
  bool give(size_t position, Make make) {
    if (wants(position)) {
      const Layout& operand = layout(position);
      add(node.arguments[position].value(), make().sum_to(operand.sizes).converted(operand.dtype));
    }
    return true;
  }

  // As `give`, where eager's gradient has the strides of `order` whatever those of its operands.
  // No program sees the gradient of an operand that a target has reordered.
  template <typename Make>
  bool give_in(size_t position, const Layout& order, Make make) {
    return give(position, [&] {
      const Expr gradient = make();
      return is_reordered(position) ? gradient : gradient.laid_out(order);
    });
  }
  template <typename Make>
  bool give_contiguous(size_t position, Make make) {
    return give(position, [&] { return is_reordered(position) ? make() : make().contiguous(); });
  }
  [[nodiscard]] bool is_reordered(size_t position) const {
    return forward.values[node.arguments[position].value()].reordered;
  }

  // For an op of ATen's that takes the gradient, the first arguments of the forward op, and `last`.
  Expr by_backward_op(const char* op, size_t count, const Layout& result, const Expr& last = {}) {
    std::vector<Expr> arguments = {gradient()};
    for (size_t i = 0; i < count; ++i) arguments.push_back(operand(i));
    if (last) arguments.push_back(last);
    return builder.call_giving(op, arguments, {result})[0];
  }

  // None where a result of several has no gradient.
  Expr gradient(size_t index = 0) { return promoted(gradient_of(index)); }
  [[nodiscard]] virtual bool wants_value(ValueId operand) const = 0;
  virtual void add(ValueId operand, const Expr& gradient) = 0;
  // A gradient for the slice of the first operand that begins at `start`.
  virtual void add_part(int64_t dim, int64_t start, const Expr& gradient) = 0;

  GraphBuilder& builder;
  const Graph& forward;
  const Node& node;
  // The graph will run as a plan, and not be differentiated: it may use ops that only plans know.
  bool is_final = true;
  // The graph of a custom derivative may no longer do what its Python would.
  bool is_stale = false;
  // The dtype in which autocast has matrix products computed, if it is on as the backward starts.
  std::optional<c10::ScalarType> autocast;

 private:
  [[nodiscard]] Expr promoted(const Expr& x) const {
    const Layout* tensor = builder.graph.layout(x.argument());
    const bool is_float = tensor != nullptr && c10::isFloatingType(tensor->dtype);
    return is_float && precision_ != Precision::Own ? x.converted() : x;
  }

  virtual Expr gradient_of(size_t index) = 0;
  virtual Expr read(const Argument& argument) = 0;
  virtual void note_view(ValueId /*operand*/) {}

  Precision precision_;
};

// The layout of a fresh gradient for a tensor, as ATen's backward ops give it.
inline Layout gradient_layout(const Layout& layout) {
  return layout.dense() ? layout : layout.contiguous();
}

}  // namespace firesteel
