#include "autodiff/build_backward.h"

#include <unordered_set>

#include "ops/derivation.h"

namespace firesteel {
namespace {

// The gradient of one forward value, as it is being gathered.
struct Gathered {
  struct Part {
    int64_t dim, start;
    Expr gradient;
    bool is_padded;  // Eager puts it into contiguous zeros.
  };
  Expr total;
  std::vector<Part> parts;
  std::vector<Expr> thin_products;  // Not in the total yet.

  void add(const Expr& gradient) {
    total = total ? total.builder()->call("add.Tensor", {total, gradient}, gradient.layout().dtype)
                  : gradient;
  }
};

class BackwardBuilder {
 public:
  BackwardBuilder(const Region& region, const BackwardRequest& request)
      : region_(region),
        forward_(*region.forward),
        builder_(result_.graph, forward_.layout(region.root), request.create_graph),
        request_(request) {
    result_.graph.name = forward_.name + " backward " + std::to_string(region.index + 1);
    result_.graph.origin = forward_.origin;
    result_.graph.backend = forward_.backend;
    result_.graph.acceleration = forward_.acceleration;
    for (const BackwardRequest::Seed& seed : request.seeds) {
      const Layout& layout = forward_.layout(seed.value);
      const ValueId input =
          result_.graph.add_input({layout.sizes, seed.strides, layout.dtype, layout.device});
      result_.graph.values[input].requires_grad = seed.requires_grad;
      gradients_[seed.value].add(builder_.value(input));
    }
    for (size_t i = 0; i < region.inputs.size(); ++i) {
      if (request.wanted[i]) wanted_.insert(region.inputs[i].value);
    }
  }

  Backward run() && {
    for (const int32_t index : region_.nodes) {
      const Node& node = forward_.nodes[index];
      bool leads_to_wanted = false;
      node.for_each_operand([&](ValueId value) { leads_to_wanted |= wanted_.contains(value); });
      if (leads_to_wanted) wanted_.insert(node.results.begin(), node.results.end());
    }
    for (auto index = region_.nodes.rbegin(); index != region_.nodes.rend(); ++index)
      derive(forward_.nodes[*index]);
    for (size_t i = 0; i < region_.inputs.size(); ++i) {
      if (const Expr gradient = total_for(region_.inputs[i].value)) {
        const Region::Input& input = region_.inputs[i];
        result_.graph.outputs.push_back(in_eager_order(input.value, gradient)
                                            .converted(forward_.layout(input.receiver).dtype)
                                            .value());
        result_.receivers.push_back(i);
      }
    }
    result_.graph.outputs.insert(result_.graph.outputs.end(), shown_.begin(), shown_.end());
    return std::move(result_);
  }

 private:
  class Rule : public Derivation {
   public:
    Rule(BackwardBuilder& owner, const Node& node, Precision precision)
        : Derivation(owner.forward_, node, owner.builder_, precision), owner_(owner) {}

    Expr gradient_of(size_t index) override { return owner_.total_for(node.results[index]); }
    [[nodiscard]] bool wants_value(ValueId operand) const override {
      return forward.values[operand].requires_grad && owner_.wanted_.contains(operand);
    }
    void add(ValueId operand, const Expr& gradient) override {
      owner_.show(node, gradient);
      Gathered& gathered = owner_.gradients_[operand];
      if (is_final && owner_.is_thin_product(gradient) && !gathered.total)
        return gathered.thin_products.push_back(gradient);
      owner_.add_thin_products(gathered);
      gathered.add(gradient);
    }
    void add_part(int64_t dim, int64_t start, const Expr& gradient) override {
      owner_.show(node, gradient);
      const bool is_padded = node.results.size() == 1 && !is_reordered(0);
      owner_.gradients_[node.arguments[0].value()].parts.push_back(
          {dim, start, gradient, is_padded});
    }

   private:
    Expr read(const Argument& argument) override { return {builder, owner_.imported(argument)}; }
    BackwardBuilder& owner_;
  };

  void show(const Node& node, const Expr& gradient) {
    if (!request_.shows_gradients) return;
    shown_.push_back(gradient.value());
    result_.shown.push_back(static_cast<int32_t>(&node - forward_.nodes.data()));
  }

  // Where a target has put channels last, that order must not leave with a gradient.
  [[nodiscard]] Expr in_eager_order(ValueId input, const Expr& gradient) const {
    if (!gradient.layout().is_channels_last() || forward_.layout(input).is_channels_last())
      return gradient;
    bool is_ours = false;
    for (const int32_t index : region_.nodes) {
      const Node& node = forward_.nodes[index];
      const auto check = [&](ValueId value) { is_ours |= forward_.values[value].reordered; };
      node.for_each_operand(check);
      check(node.results[0]);
    }
    return is_ours ? gradient.contiguous() : gradient;
  }

  void derive(const Node& node) {
    const auto has_gradient = [&](ValueId result) {
      return gradients_.contains(result) && wanted_.contains(result);
    };
    if (std::ranges::none_of(node.results, has_gradient)) return;
    const OpInfo& info = op_info(node.op);

    result_.graph.stand_at(forward_, node);
    const bool is_final = !request_.create_graph && !request_.unfused && !forward_.backend;
    const bool is_unfused = is_final && !region_.has_kernels && info.derive_unfused != nullptr;
    Rule rule(*this, node, is_unfused ? Precision::Own : info.precision);
    rule.is_final = is_final;
    rule.is_stale = request_.is_stale;
    rule.autocast = request_.autocast;
    TORCH_INTERNAL_ASSERT((is_unfused ? info.derive_unfused : info.derive)(rule));
    // The next loop computes these for itself. Sharing them would send them through memory.
    if (info.loop == nullptr && info.op_class != OpClass::View) recomputed_.clear();
  }

  // Such as one step's share of a recurrent weight's gradient: its operands are smaller than it is.
  [[nodiscard]] bool is_thin_product(const Expr& gradient) const {
    const Graph& graph = result_.graph;
    const GraphValue& value = graph.values[gradient.value()];
    if (!region_.has_kernels || value.producer < 0 ||
        name_of(graph.nodes[value.producer]) != "matmul" ||
        c10::isReducedFloatingType(value.layout.dtype))
      return false;
    const auto& operands = graph.nodes[value.producer].arguments;
    const Layout &left = *graph.layout(operands[0]), &right = *graph.layout(operands[1]);
    return left.rank() == 2 && right.rank() == 2 &&
           left.numel() + right.numel() <= value.layout.numel();
  }

  // Their sum is one product, of their joined operands.
  void add_thin_products(Gathered& gathered) {
    const std::vector<Expr> products = std::exchange(gathered.thin_products, {});
    if (products.size() == 1) gathered.add(products[0]);
    if (products.size() <= 1) return;
    GraphBuilder b(result_.graph, products[0].layout());
    std::vector<Expr> lefts, rights;
    for (const Expr& product : products) {
      const Node node = b.graph.nodes[b.graph.values[product.value()].producer];
      lefts.push_back(b.operand(node, 0).transposed());
      rights.push_back(b.operand(node, 1));
    }
    const Expr left = b.call("cat", {lefts, 0}).transposed(), right = b.call("cat", {rights, 0});
    gathered.add(builder_.value(left.call("matmul", {right}).value()));
  }

  // Slices that do not overlap are joined, where eager would pad each with zeros and add them up.
  Expr total_for(ValueId value) {
    const auto found = gradients_.find(value);
    if (found == gradients_.end()) return {};
    Gathered& gathered = found->second;
    add_thin_products(gathered);
    std::vector<Gathered::Part> parts = std::exchange(gathered.parts, {});
    std::ranges::stable_sort(parts, {},
                             [](const auto& part) { return std::pair(part.dim, part.start); });
    const Layout& layout = forward_.layout(value);
    // The rule that asks may work in another dtype.
    GraphBuilder joiner(result_.graph, layout, request_.create_graph);
    while (!parts.empty()) {
      const int64_t dim = parts[0].dim;
      std::vector<Expr> pieces;
      int64_t end = 0;
      const auto fill_up_to = [&](int64_t start) {
        c10::DimVector sizes = layout.sizes;
        sizes[dim] = start - end;
        if (start > end) pieces.push_back(builder_.value(joiner.zeros(sizes).value()));
      };
      std::vector<Gathered::Part> rest;
      bool is_padded = false;
      for (Gathered::Part& part : parts) {
        if (part.dim != dim || part.start < end) {
          rest.push_back(std::move(part));
          continue;
        }
        is_padded |= part.is_padded;
        fill_up_to(part.start);
        end = part.start + pieces.emplace_back(part.gradient).sizes()[dim];
      }
      fill_up_to(layout.sizes[dim]);
      const Expr whole = pieces.size() == 1
                             ? pieces[0].copied(layout.contiguous())
                             : builder_.value(joiner.call("cat", {pieces, dim}).value());
      gathered.add(is_padded ? whole.contiguous() : whole);
      parts = std::move(rest);
    }
    return gathered.total;
  }

  Argument imported(Argument argument) {
    for (ValueId& value : argument.values) value = value == kNoValue ? value : imported(value);
    return argument;
  }

  ValueId imported(ValueId value) {
    for (const auto* known : {&loaded_, &recomputed_}) {
      if (const auto found = known->find(value); found != known->end()) return found->second;
    }
    Graph& graph = result_.graph;
    const GraphValue& original = forward_.values[value];
    const auto saved = std::ranges::lower_bound(region_.saved, value);
    if (saved != region_.saved.end() && *saved == value) {
      result_.saved.push_back(saved - region_.saved.begin());
      const ValueId input = original.is_number ? graph.add_number_input(original.layout.dtype)
                                               : graph.add_input(original.layout);
      graph.values[input].requires_grad = builder_.grad_enabled && original.requires_grad;
      return loaded_[value] = input;
    }
    Node node = forward_.nodes.at(original.producer);
    for (Argument& argument : node.arguments) argument = imported(argument);
    node.grad_enabled &= builder_.grad_enabled;
    node.taped &= builder_.grad_enabled;
    for (ValueId& result : node.results) {
      const GraphValue& repeated = forward_.values[result];
      const ValueId storage =
          repeated.storage == result ? kNoValue : graph.storage(node.arguments[0].value());
      const ValueId copy = graph.add_tensor(repeated.layout, 0, storage);
      graph.values[copy].requires_grad = node.taped && repeated.requires_grad;
      recomputed_[std::exchange(result, copy)] = copy;
    }
    graph.append(std::move(node));
    return recomputed_.at(value);
  }

  const Region& region_;
  const Graph& forward_;
  Backward result_;
  GraphBuilder builder_;
  const BackwardRequest& request_;
  std::vector<ValueId> shown_;
  // All by forward value.
  std::unordered_set<ValueId> wanted_;
  std::unordered_map<ValueId, Gathered> gradients_;
  std::unordered_map<ValueId, ValueId> loaded_, recomputed_;
};

}  // namespace

Backward build_backward(const Region& region, const BackwardRequest& request) {
  return BackwardBuilder(region, request).run();
}

}  // namespace firesteel
