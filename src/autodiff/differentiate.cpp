// One autograd node for a whole graph would be simplest, and would not be eager. A program may ask
// for the gradient of one output and not of another, hook or retain any tensor that it can name,
// and run backward twice. DistributedDataParallel wants the first gradients before the last are
// done. Torch's engine gives all that, but only at the edges between its nodes.
//
// So the graph is cut into regions, and each becomes one such node. The walk goes from the last
// node to the first. A node joins the region of its users if they all lie in one, and else becomes
// the root of a new region. A node without a rule, or whose tensors are written later, stays taped:
// it runs through the dispatcher with grad mode on, between the regions.
//
// What must stay true:
// - Gradients enter a region only at its root. Whatever the program or a taped node can see is a
//   root, or lies in no region.
// - A root is no view. Only ATen can tie a view's history to its base's.
// - A region saves every tensor within the program's reach that eager saves, so a write to one
//   makes backward raise just where it does in eager.
// - Nothing here builds a backward graph. That waits for the gradients, because their strides and
//   which of them are wanted decide it.
#include "autodiff/differentiate.h"

#include <unordered_set>

#include "autodiff/choose_saved.h"
#include "autodiff/functionalize.h"
#include "ops/autograd_ops.h"
#include "ops/effects.h"
#include "ops/op_info.h"

namespace firesteel {
namespace {

// DistributedDataParallel's bucket. It can send one region's gradients while the next one runs.
constexpr int64_t kLeafBytesInRegion = int64_t{25} << 20;

constexpr int32_t kNobody = -1, kSeveral = -2;

class Differentiator {
 public:
  Differentiator(Graph graph, const std::vector<bool>& spent, HasKernels has_kernels,
                 HasKernels queues_kernels)
      : graph_(std::move(graph)),
        spent_(spent),
        tape_{functionalize(graph_, has_kernels), std::vector(graph_.nodes.size(), kNobody),
              Usage(graph_), has_kernels, queues_kernels},
        user_(graph_.values.size(), kNobody),
        needs_history_(escaping_values(graph_)) {}

  Graph run() {
    std::vector<bool> stays_taped(graph_.nodes.size());
    for (auto index = static_cast<int32_t>(graph_.nodes.size()) - 1; index >= 0; --index)
      stays_taped[index] = !place(index) && leave_to_torch(graph_.nodes[index]);

    const auto forward = std::make_shared<const Graph>(graph_);
    for (const auto& region : regions_) complete(*region, forward);
    for (size_t i = 0; i + 1 < regions_.size(); ++i) {
      regions_[i]->next = regions_[i + 1];
      regions_[i]->followers = regions_.size() - i - 1;
    }
    int32_t index = 0;
    for (Node& node : std::exchange(graph_.nodes, {})) {
      if (node.taped && !stays_taped[index]) {
        node.taped = false;
        // A view remembers the mode that it was made in, so that stays where it tapes nothing.
        node.grad_enabled = op_info(node.op).op_class == OpClass::View && !passes_history(node);
      }
      const int32_t region = tape_.region_of[index];
      graph_.append(std::move(node));
      if (region >= 0 && regions_[region]->nodes.back() == index) join(regions_[region]);
      ++index;
    }
    return std::move(graph_);
  }

 private:
  static int32_t merged(int32_t a, int32_t b) {
    return a == kNobody || a == b ? b : b == kNobody ? a : kSeveral;
  }

  // Puts the node into the region of its users, or into a new one. False if torch has to run it.
  bool place(int32_t index) {
    const Node& node = graph_.nodes[index];
    bool is_overwritten = false, is_named = false;
    const auto check = [&](ValueId v) {
      is_overwritten |= tape_.usage.last_write[graph_.storage(v)] > index;
    };
    if (!tape_.reads[index]) return false;
    node.for_each_operand(check);
    // The program may write these before backward. One with no history is saved as a copy.
    for (const ValueId value : tape_.reads[index]->unsaved)
      is_overwritten |=
          tape_.usage.reachable[graph_.storage(value)] && graph_.values[value].requires_grad;
    int32_t region = kNobody;
    for (const ValueId result : node.results) {
      check(result);
      if (!graph_.values[result].requires_grad) continue;
      region = merged(region, user_[result]);
      is_named |= needs_history_[result];
    }
    // A view's history is tied to its base's, which only ATen can arrange.
    const bool can_be_root = graph_.storage(node.results[0]) == node.results[0];
    const bool is_spent = node.results[0] < std::ssize(spent_) && spent_[node.results[0]];
    const bool must_be_root =
        is_named || region == kSeveral || (region >= 0 && regions_[region]->is_spent != is_spent);
    if ((is_overwritten && !is_spent) || (must_be_root && !can_be_root)) return false;
    if (region == kNobody && !is_named) return can_be_root;
    if (must_be_root || (can_be_root && leaf_bytes_[region] > kLeafBytesInRegion)) {
      region = static_cast<int32_t>(regions_.size());
      regions_.push_back(std::make_shared<Region>());
      regions_.back()->index = region;
      regions_.back()->root = node.results[0];
      regions_.back()->is_spent = is_spent;
      leaf_bytes_.push_back(0);
    }
    tape_.region_of[index] = region;
    regions_[region]->nodes.push_back(index);
    node.for_each_operand([&](ValueId operand) {
      const GraphValue& value = graph_.values[operand];
      if (!value.requires_grad) return;
      if (is_weight(operand) && user_[operand] == kNobody)
        leaf_bytes_[region] += value.layout.numel() * value.layout.item_bytes();
      user_[operand] = merged(user_[operand], region);
    });
    return true;
  }

  // Or any other input.
  [[nodiscard]] bool is_weight(ValueId value) const {
    return graph_.is_external(value) ||
           graph_.nodes[graph_.values[graph_.storage(value)].producer].op == cached_cast_op();
  }

  [[nodiscard]] bool passes_history(const Node& node) const {
    return std::ranges::any_of(node.results, [&](ValueId result) {
      return result != kNoValue && graph_.values[result].requires_grad;
    });
  }

  // Whether the node has to see its operands' histories.
  bool leave_to_torch(const Node& node) {
    const bool is_opaque =
        op_info(node.op).op_class == OpClass::Unknown || node.op.schema().is_mutable();
    const bool is_view_op = op_info(node.op).op_class == OpClass::View;
    // A view that is taken under no_grad still requires grad.
    if (!(node.taped ? passes_history(node) || is_opaque : passes_history(node) && is_view_op))
      return false;
    node.for_each_operand([&](ValueId operand) { needs_history_[operand] = true; });
    return true;
  }

  // Past autocast's cast of a weight, whose node on torch's tape would be a launch for each.
  [[nodiscard]] ValueId receiver_for(ValueId input) const {
    const GraphValue& value = graph_.values[input];
    if (value.producer < 0 || graph_.nodes[value.producer].op != cached_cast_op() ||
        !tape_.queues_kernels(graph_, value.layout.device))
      return input;
    const ValueId weight = graph_.nodes[value.producer].arguments[0].value();
    return tape_.usage.last_write[graph_.storage(weight)] < 0 ? weight : input;
  }

  void complete(Region& region, const std::shared_ptr<const Graph>& forward) {
    region.forward = forward;
    region.has_kernels = tape_.has_kernels(graph_, graph_.layout(region.root).device);
    std::ranges::reverse(region.nodes);
    std::unordered_set<ValueId> seen;
    for (const int32_t index : region.nodes) {
      const CustomDerivative* custom = CustomDerivative::of(graph_.nodes[index]);
      if (custom != nullptr && std::ranges::count(region.custom_derivatives, custom) == 0)
        region.custom_derivatives.push_back(custom);
      region.eager_saves |= tape_.reads[index].value().eager_saves;
      graph_.nodes[index].for_each_operand([&](ValueId operand) {
        const GraphValue& value = graph_.values[operand];
        const int32_t source = value.producer < 0 ? kNobody : tape_.region_of[value.producer];
        if (value.requires_grad && source != region.index && seen.insert(operand).second)
          region.inputs.push_back({operand, source, receiver_for(operand)});
      });
    }
    if (!region.is_spent || !region.eager_saves) choose_saved(region, tape_);
    for (const ValueId value : region.saved) needs_history_[value] = true;
  }

  void join(const std::shared_ptr<Region>& region) {
    Argument tensors = {Argument::Kind::TensorList};
    region->root_is_tensor = needs_history_[region->root];
    if (region->root_is_tensor) tensors.values.push_back(region->root);
    for (const ValueId value : region->saved) {
      if (!graph_.values[value].is_number) tensors.values.push_back(value);
    }
    for (const Region::Input& input : region->inputs) {
      if (input.region < 0) tensors.values.push_back(input.receiver);
    }
    graph_.append({.op = join_op(), .arguments = {std::move(tensors)}, .region = region});
  }

  Graph graph_;
  const std::vector<bool>& spent_;
  Tape tape_;
  std::vector<int32_t> user_;        // By value: the region that gives it a gradient.
  std::vector<bool> needs_history_;  // By value: torch or the program gets its tensor.
  std::vector<std::shared_ptr<Region>> regions_;
  std::vector<int64_t> leaf_bytes_;
};

}  // namespace

Graph differentiate(Graph graph, const std::vector<bool>& spent, HasKernels has_kernels,
                    HasKernels queues_kernels) {
  if (std::ranges::none_of(graph.nodes, &Node::taped)) {
    functionalize(graph, has_kernels);
    return graph;
  }
  return Differentiator(std::move(graph), spent, has_kernels, queues_kernels).run();
}

}  // namespace firesteel
