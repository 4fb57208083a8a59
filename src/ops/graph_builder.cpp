#include "ops/graph_builder.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ScalarOps.h>

#include <map>

#include "graph/per_thread.h"
#include "ops/inference.h"
#include "ops/op_info.h"

namespace firesteel {
namespace {

c10::OperatorHandle cached_op(std::string_view name) {
  static const PerThread<std::map<std::string, c10::OperatorHandle, std::less<>>> by_thread;
  auto& known = by_thread.get();
  const auto found = known.find(name);
  return found != known.end() ? found->second : known.emplace(name, find_op(name)).first->second;
}

bool is_tensor(const Expr& x) {
  return x.value() != kNoValue && !x.builder()->graph.values[x.value()].is_number;
}

// A number becomes a tensor or stays a number, whichever the schema declares.
Argument fitted(const Graph& graph, Argument argument, const c10::Argument& declared) {
  const bool wants_tensor = declared.type()->kind() == c10::TypeKind::TensorType;
  if (argument.value() != kNoValue && graph.values[argument.value()].is_number) {
    argument.kind = wants_tensor ? Argument::Kind::WrappedNumber : Argument::Kind::Value;
  } else if (wants_tensor && argument.constant.isScalar()) {
    argument.constant = at::native::wrapped_scalar_tensor(argument.constant.toScalar());
  } else if (argument.kind == Argument::Kind::TensorList &&
             declared.type()->isSubtypeOf(*c10::ListType::ofOptionalTensors())) {
    argument.kind = Argument::Kind::OptionalTensorList;
  }
  return argument;
}

GraphBuilder& builder_of(const Expr& a, const Expr& b) { return *(is_tensor(a) ? a : b).builder(); }

}  // namespace

Expr::Expr(const std::vector<Expr>& tensors) : argument_{Argument::Kind::TensorList} {
  for (const Expr& tensor : tensors) argument_.values.push_back(tensor.value());
}

Expr Expr::of_constant(c10::IValue constant) {
  Expr expression;
  expression.argument_.constant = std::move(constant);
  return expression;
}

Layout Expr::layout() const { return builder_->graph.layout(value()); }

Expr Expr::call(const char* op, std::vector<Expr> rest) const {
  rest.insert(rest.begin(), *this);
  return builder_->call(op, rest);
}

Expr Expr::reshape(c10::IntArrayRef new_sizes) const {
  return new_sizes == c10::IntArrayRef(sizes()) ? *this : call("reshape", {new_sizes});
}

Expr Expr::expand(c10::IntArrayRef new_sizes) const {
  return new_sizes == c10::IntArrayRef(sizes()) ? *this : call("expand", {new_sizes});
}

Expr Expr::sum(c10::IntArrayRef dims) const {
  return dims.empty() ? *this : call("sum.dim_IntList", {dims, true});
}

Expr Expr::mean(c10::IntArrayRef dims) const { return call("mean.dim", {dims, true}); }

Expr Expr::sum_to(c10::IntArrayRef target) const {
  const c10::DimVector own = sizes();
  const int64_t leading = std::ssize(own) - std::ssize(target);
  c10::DimVector dims;
  bool only_leading = true;
  for (int64_t dim = 0; dim < std::ssize(own); ++dim) {
    if (dim >= leading && target[dim - leading] == own[dim]) continue;
    dims.push_back(dim);
    only_leading &= dim < leading;
  }
  if (c10::multiply_integers(own) == c10::multiply_integers(target)) return reshape(target);
  return only_leading ? call("sum.dim_IntList", {dims}) : sum(dims).reshape(target);
}

Expr Expr::converted() const { return value() == kNoValue ? *this : converted(builder_->dtype); }

Expr Expr::converted(c10::ScalarType dtype) const {
  const Layout source = layout();
  if (source.dtype == dtype) return *this;
  Layout result(source.sizes, source.strides, dtype, source.device);
  if (!source.dense())
    result.strides =
        c10::DimVector(c10::IntArrayRef(at::infer_dense_strides(source.sizes, source.strides)));
  return builder_->call_giving("_to_copy", {*this, of_constant(result.dtype)}, {result})[0];
}

Expr Expr::copied(const Layout& order) const {
  Layout result = layout();
  result.strides = order.strides;
  const Expr format = result.is_contiguous() ? of_constant(c10::MemoryFormat::Contiguous) : Expr();
  return builder_->call_giving("clone", {*this, format}, {result})[0];
}

Expr Expr::laid_out(const Layout& order) const {
  return layout().matches(order.sizes, order.strides) ? *this : copied(order);
}

Expr Expr::contiguous() const { return laid_out(layout().contiguous()); }

Expr operator+(const Expr& a, const Expr& b) {
  return builder_of(a, b).call("add.Tensor", {is_tensor(a) ? a : b, is_tensor(a) ? b : a});
}

Expr operator-(const Expr& a, const Expr& b) {
  return is_tensor(a) ? a.call("sub.Tensor", {b}) : b.call("rsub.Tensor", {a});
}

Expr operator*(const Expr& a, const Expr& b) {
  return builder_of(a, b).call("mul.Tensor", {is_tensor(a) ? a : b, is_tensor(a) ? b : a});
}

Expr operator/(const Expr& a, const Expr& b) { return builder_of(a, b).call("div.Tensor", {a, b}); }

Expr operator-(const Expr& a) { return a.call("neg"); }

Expr compare(std::string_view op, const Expr& a, const Expr& b) {
  return a.builder()->call(std::string(op) + ".Tensor", {a, b}, c10::kBool);
}

Expr where(const Expr& condition, const Expr& a, const Expr& b) {
  return condition.call("where.self", {a, b});
}

Node GraphBuilder::node_of(std::string_view op, const std::vector<Expr>& arguments) const {
  Node node = {.op = cached_op(op), .grad_enabled = grad_enabled, .is_below_autocast = true};
  const auto& declared = node.op.schema().arguments();
  node.arguments.reserve(declared.size());
  for (size_t i = 0; i < declared.size(); ++i) {
    node.arguments.push_back(
        i < arguments.size()
            ? fitted(graph, arguments[i].argument(), declared[i])
            : Argument::of_constant(declared[i].default_value().value_or(c10::IValue())));
  }
  node.for_each_operand(
      [&](ValueId value) { node.taped |= grad_enabled && graph.values[value].requires_grad; });
  return node;
}

ValueId GraphBuilder::new_result(Layout layout) {
  if (layout.dtype == c10::ScalarType::Undefined) return kNoValue;
  layout.offset = 0;
  return graph.add_tensor(std::move(layout), static_cast<int32_t>(graph.nodes.size()));
}

Expr GraphBuilder::finish(Node node) {
  for (const ValueId result : node.results) {
    if (result == kNoValue) continue;
    GraphValue& value = graph.values[result];
    value.requires_grad |= node.taped && c10::isFloatingType(value.layout.dtype);
  }
  const ValueId first = node.results[0];
  graph.append(std::move(node));
  return first == kNoValue ? Expr() : value(first);
}

Expr GraphBuilder::call(std::string_view op, const std::vector<Expr>& arguments) {
  return call(op, arguments, dtype);
}

Expr GraphBuilder::call(std::string_view op, const std::vector<Expr>& arguments,
                        c10::ScalarType result_dtype) {
  Node node = node_of(op, arguments);
  std::optional<InferredResults> results = infer_by_rule(graph, node, result_dtype, device);
  if (!results) results = infer_by_trial(graph, node);
  TORCH_INTERNAL_ASSERT(results && results->size() == 1, "cannot infer the result of ", op);
  InferredResult& result = results->front();
  if (result.is_operand && !node.op.schema().is_mutable()) return value(result.view_of);
  node.results = {result.is_operand
                      ? result.view_of
                      : graph.add_tensor(
                            std::move(result.layout), 0,
                            result.view_of == kNoValue ? kNoValue : graph.storage(result.view_of))};
  return finish(std::move(node));
}

std::vector<Expr> GraphBuilder::call_giving(std::string_view op, const std::vector<Expr>& arguments,
                                            const std::vector<Layout>& results) {
  Node node = node_of(op, arguments);
  std::vector<Expr> given;
  for (const Layout& layout : results) {
    const ValueId result = node.results.emplace_back(new_result(layout));
    given.push_back(result == kNoValue ? Expr() : value(result));
  }
  finish(std::move(node));
  return given;
}

void GraphBuilder::define(std::string_view op, const std::vector<Expr>& arguments,
                          c10::ArrayRef<ValueId> results) {
  Node node = node_of(op, arguments);
  node.results.assign(results.begin(), results.end());
  graph.append(std::move(node));
}

Expr GraphBuilder::define_rounded(std::string_view op, const std::vector<Expr>& arguments,
                                  ValueId result) {
  Layout unrounded = graph.layout(result);
  const c10::ScalarType narrow = std::exchange(unrounded.dtype, dtype);
  if (narrow == dtype) {
    define(op, arguments, result);
    return value(result);
  }
  const Expr whole = call_giving(op, arguments, {unrounded})[0];
  define("_to_copy", {whole, Expr::of_constant(narrow)}, result);
  return whole;
}

void GraphBuilder::rename_last_result(ValueId value) {
  ValueId& result = graph.nodes.back().results[0];
  graph.values[value].producer = graph.values[result].producer;
  result = value;
}

std::vector<Expr> GraphBuilder::first_operands(const Node& node, size_t count) {
  std::vector<Expr> found;
  found.reserve(count);
  for (size_t i = 0; i < count; ++i) found.push_back(operand(node, i));
  return found;
}

Expr GraphBuilder::make(std::string_view factory, std::vector<Expr> arguments,
                        const Layout& layout) {
  arguments.insert(arguments.end(),
                   {Expr::of_constant(layout.dtype), Expr(), Expr::of_constant(layout.device)});
  return call_giving(factory, arguments, {layout})[0];
}

Expr GraphBuilder::empty(const Layout& layout) {
  return make("empty_strided", {layout.sizes, layout.strides}, layout);
}

Expr GraphBuilder::zeros(c10::IntArrayRef sizes) {
  return make("zeros", {sizes}, contiguous(sizes));
}

Expr GraphBuilder::arange(int64_t end) { return make("arange", {end}, contiguous({end})); }

}  // namespace firesteel
