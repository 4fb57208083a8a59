// Appends nodes to a graph without running them, and works out the layouts of their results.
#pragma once

#include <span>

#include "graph/graph.h"

namespace firesteel {

class GraphBuilder;

// An argument: a value of the graph, a list of them, or a constant. The default is None.
class Expr {
 public:
  Expr() = default;
  Expr(GraphBuilder& builder, Argument argument)
      : builder_(&builder), argument_(std::move(argument)) {}
  // NOLINTBEGIN(google-explicit-constructor)
  template <typename T>
    requires std::is_arithmetic_v<T>
  Expr(T constant) : argument_(Argument::of_constant(constant)) {}
  Expr(c10::IntArrayRef integers) : argument_(Argument::of_constant(integers)) {}
  Expr(const c10::DimVector& integers) : Expr(c10::IntArrayRef(integers)) {}
  Expr(const std::vector<Expr>& tensors);
  // NOLINTEND(google-explicit-constructor)
  static Expr of_constant(c10::IValue constant);

  explicit operator bool() const { return !argument_.is_none(); }
  [[nodiscard]] GraphBuilder* builder() const { return builder_; }
  [[nodiscard]] const Argument& argument() const { return argument_; }
  [[nodiscard]] ValueId value() const { return argument_.value(); }
  // Copies, because the graph grows.
  [[nodiscard]] Layout layout() const;
  [[nodiscard]] c10::DimVector sizes() const { return layout().sizes; }

  // The op with this as its first argument.
  [[nodiscard]] Expr call(const char* op, std::vector<Expr> rest = {}) const;
  [[nodiscard]] Expr reshape(c10::IntArrayRef sizes) const;
  [[nodiscard]] Expr expand(c10::IntArrayRef sizes) const;
  [[nodiscard]] Expr transposed() const { return call("transpose.int", {-2, -1}); }
  [[nodiscard]] Expr sum(c10::IntArrayRef dims) const;   // Keeps the dimensions.
  [[nodiscard]] Expr mean(c10::IntArrayRef dims) const;  // Keeps the dimensions.
  // Undoes broadcasting.
  [[nodiscard]] Expr sum_to(c10::IntArrayRef sizes) const;
  // In the builder's dtype. None stays None.
  [[nodiscard]] Expr converted() const;
  [[nodiscard]] Expr converted(c10::ScalarType dtype) const;
  // With the strides of `order`, which is dense. The last two copy only where they have to.
  [[nodiscard]] Expr copied(const Layout& order) const;
  [[nodiscard]] Expr laid_out(const Layout& order) const;
  [[nodiscard]] Expr contiguous() const;

 private:
  GraphBuilder* builder_ = nullptr;
  Argument argument_;
};

// At least one operand is a tensor.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
// `op` is one of eq, ne, lt, le, gt and ge; `a` is a tensor.
Expr compare(std::string_view op, const Expr& a, const Expr& b);
Expr where(const Expr& condition, const Expr& a, const Expr& b);

class GraphBuilder {
 public:
  // It makes tensors with the dtype and on the device of `like`. With `grad_enabled`, autograd will
  // record the new nodes.
  GraphBuilder(Graph& graph, const Layout& like, bool grad_enabled = false)
      : graph(graph), grad_enabled(grad_enabled), dtype(like.dtype), device(like.device) {}
  void work_like(const Layout& like) {
    dtype = like.dtype;
    device = like.device;
  }
  [[nodiscard]] Layout contiguous(c10::IntArrayRef sizes) const {
    return Layout::contiguous(sizes, dtype, device);
  }

  Expr value(ValueId value) { return {*this, Argument::of_value(value)}; }
  Expr operand(const Node& node, size_t position) { return {*this, node.arguments[position]}; }
  std::vector<Expr> first_operands(const Node& node, size_t count);

  // Missing arguments take their defaults. A result of an op with a layout rule has `dtype`.
  Expr call(std::string_view op, const std::vector<Expr>& arguments);
  Expr call(std::string_view op, const std::vector<Expr>& arguments, c10::ScalarType result);
  // For new tensors whose layouts the caller knows. An Undefined dtype stands for no tensor.
  std::vector<Expr> call_giving(std::string_view op, const std::vector<Expr>& arguments,
                                const std::vector<Layout>& results);
  // Makes the op the producer of values that a replaced node gave.
  void define(std::string_view op, const std::vector<Expr>& arguments,
              c10::ArrayRef<ValueId> results);
  // The same for one result, which may have a narrower dtype than the builder's. Gives it
  // unrounded.
  Expr define_rounded(std::string_view op, const std::vector<Expr>& arguments, ValueId result);
  // Makes the last node give `value` in place of its own new result.
  void rename_last_result(ValueId value);
  // Adds the value for a result of the next node.
  ValueId new_result(Layout layout);

  Expr empty(const Layout& layout);
  Expr zeros(c10::IntArrayRef sizes);
  Expr arange(int64_t end);

  Graph& graph;
  bool grad_enabled;
  c10::ScalarType dtype;
  c10::Device device;

 private:
  [[nodiscard]] Node node_of(std::string_view op, const std::vector<Expr>& arguments) const;
  Expr make(std::string_view factory, std::vector<Expr> arguments, const Layout& layout);
  Expr finish(Node node);
};

}  // namespace firesteel
