#include "passes/fold_constants.h"

#include "graph/boxing.h"
#include "ops/op_info.h"
#include "passes/usage.h"

namespace firesteel {
namespace {

// Constants live as long as their plan, and there may be a plan for each of many sizes.
constexpr int64_t kMostBytes = 1 << 18;
// The mask of flex attention would take longer to compute than the attention that it leaves.
constexpr int64_t kMostBytesOfMask = 1 << 26;

class Folder {
 public:
  Folder(Graph& graph, HasKernels has_kernels)
      : graph_(graph), has_kernels_(has_kernels), usage_(graph), tensors_(graph.values.size()) {}

  void run() {
    // By value: it depends on no input; and on the way to it lies an op that would be dispatched.
    std::vector<bool> known(graph_.values.size()), pays(graph_.values.size());
    std::vector<bool> folded(graph_.values.size());
    int64_t bytes = 0;
    for (const Node& node : graph_.nodes) {
      const OpInfo& info = op_info(node.op);
      bool all_known = true, any_pays = false;
      node.for_each_operand([&](ValueId value) {
        all_known &= known[value];
        any_pays |= pays[value];
      });
      if (node.op == attend_op()) {
        const ValueId mask = graph_.storage(node.arguments[1].value());
        folded[mask] = graph_.layout(mask).numel() <= kMostBytesOfMask && is_constant(mask);
      }
      if (all_known && is_foldable(node, info) && is_small(node.results[0])) {
        known[node.results[0]] = true;
        pays[node.results[0]] =
            any_pays || (info.loop == nullptr && info.op_class != OpClass::View);
        continue;
      }
      node.for_each_operand([&](ValueId value) {
        const ValueId base = graph_.storage(value);
        const int64_t size = graph_.layout(base).numel() * graph_.layout(base).item_bytes();
        if (!known[base] || !pays[base] || folded[base] || bytes + size > kMostBytes) return;
        bytes += size;
        folded[base] = true;
      });
    }
    for (ValueId value = 0; value < std::ssize(folded); ++value) {
      if (!folded[value]) continue;
      const at::Tensor constant = tensor(value);
      if (graph_.layout(value).matches(constant.sizes(), constant.strides()))
        graph_.constants.emplace_back(value, constant);
    }
    if (graph_.constants.empty()) return;
    std::vector<bool> replaced(graph_.nodes.size());
    for (const auto& [value, constant] : graph_.constants)
      replaced[std::exchange(graph_.values[value].producer, -1)] = true;
    size_t index = 0;
    for (Node& node : std::exchange(graph_.nodes, {})) {
      if (!replaced[index++]) graph_.append(std::move(node));
    }
  }

  at::Tensor tensor(ValueId value) {
    if (!tensors_[value].defined()) {
      dispatch(
          graph_, graph_.nodes[graph_.values[value].producer], *this,
          [&](size_t /*position*/, at::Tensor result) { tensors_[value] = std::move(result); });
    }
    return tensors_[value];
  }
  static c10::Scalar number(ValueId /*value*/) { return {}; }

 private:
  bool is_constant(ValueId value) {
    if (graph_.values[value].producer < 0) return false;
    const Node& node = graph_.nodes[graph_.values[value].producer];
    bool all_are = is_foldable(node, op_info(node.op));
    node.for_each_operand([&](ValueId operand) { all_are = all_are && is_constant(operand); });
    return all_are;
  }

  [[nodiscard]] bool is_small(ValueId value) const {
    const Layout& layout = graph_.layout(value);
    return graph_.storage(value) != value || layout.numel() * layout.item_bytes() <= kMostBytes;
  }

  bool is_foldable(const Node& node, const OpInfo& info) {
    constexpr int kMostNodes = 512;  // Also bounds the depth of the recursion above.
    const bool is_total = info.op_class == OpClass::Total || info.op_class == OpClass::View;
    if (!is_total || info.seeded || info.raises_on_integers || node.results.size() != 1 ||
        node.results[0] == kNoValue || info.leaves_uninitialized) {
      return false;
    }
    const Layout& layout = graph_.layout(node.results[0]);
    const ValueId storage = graph_.storage(node.results[0]);
    return layout.is_readable() && has_kernels_(graph_, layout.device) &&
           !graph_.values[node.results[0]].requires_grad && !node.op.schema().is_mutable() &&
           !usage_.reachable[storage] && !usage_.opaque[storage] &&
           usage_.last_write[storage] < 0 && ++count_ <= kMostNodes;
  }

  Graph& graph_;
  HasKernels has_kernels_;
  Usage usage_;
  std::vector<at::Tensor> tensors_;
  int count_ = 0;
};

}  // namespace

Graph fold_constants(Graph graph, HasKernels has_kernels) {
  Folder(graph, has_kernels).run();
  return graph;
}

}  // namespace firesteel
