// Loops get generated kernels. Products, attention, convolutions and random draws stay torch's.
#include "cuda/install.h"

#include <ATen/OpMathType.h>

#include "cuda/conductor.h"
#include "cuda/kernel.h"
#include "cuda/loop.h"
#include "cuda/status.h"
#include "cuda/tuning.h"
#include "ops/openings.h"

namespace firesteel::cuda {
namespace {

// As ATen does on CUDA, where one kernel draws the mask and applies it.
bool dropout(GraphBuilder& b, const Node& node) {
  const double dropped = node.arguments[1].constant.toDouble();
  Layout mask = b.graph.layout(node.results[0]);
  if (dropped <= 0 || dropped >= 1 || !node.arguments[2].constant.toBool()) return false;
  mask.dtype = c10::kBool;
  b.define("native_dropout", b.first_operands(node, 3), {node.results[0], b.new_result(mask)});
  return true;
}

// Eager gives it to cuDNN, so it is opened only on its way to becoming loops.
bool batch_norm(GraphBuilder& b, const Node& node) {
  if (!has_kernels(b.graph, b.device) || !node.arguments[5].constant.toBool()) return false;
  open_batch_norm(b, node, at::toOpMathType(b.dtype));
  return true;
}

bool has_graphs(const Graph& graph) {
  return graph.acceleration.tier == Acceleration::Tier::Graphs && why_no_kernels(graph).empty();
}

class CudaTarget final : public Target {
 public:
  [[nodiscard]] bool has_kernels(const Graph& graph) const override {
    return graph.acceleration.tier != Acceleration::Tier::Dispatcher &&
           why_no_kernels(graph).empty();
  }
  [[nodiscard]] bool has_streams() const override { return true; }

  [[nodiscard]] c10::ArrayRef<c10::ScalarType> dtypes_for(const OpRow& row) const override {
    static constexpr std::array kFloats = {c10::kFloat, c10::kBFloat16, c10::kHalf, c10::kDouble};
    static constexpr std::array kBools = {c10::kBool};
    if (row.loop != nullptr && row.loop_types == LoopTypes::Logic) return kBools;
    // At a NaN, CUDA's kernels do what ATen's scalar code does.
    const bool has_loop =
        (row.loop != nullptr && !row.differs_at_nan) || lowering_of(row) != nullptr;
    return {kFloats.data(), has_loop ? kFloats.size() : 0};
  }

  [[nodiscard]] bool accepts(const Graph& graph, const Node& node,
                             const Form& form) const override {
    if (!std::holds_alternative<LoopForm>(form)) return false;
    const auto& loop = std::get<LoopForm>(form);
    bool is_readable = true;
    loop.formula.for_each_value(
        [&](ValueId value) { is_readable &= type_name(graph.layout(value).dtype) != nullptr; });
    if (!is_readable || !loop.needs_rows) return is_readable;
    const Layout& rows = *graph.layout(node.arguments[0]);
    const bool is_better_shared = op_info(node.op).second_loop != nullptr &&
                                  rows.sizes.back() > kLongestRowForTeam &&
                                  rows.numel() < kFewestRowsForTeams * rows.sizes.back();
    return rows.strides.back() == 1 && !is_better_shared;
  }

  [[nodiscard]] std::unique_ptr<const Kernel> build(const Graph& graph, Work work) const override {
    return std::make_unique<LoopKernel>(graph, std::span(&std::get<Group>(work), 1));
  }
  [[nodiscard]] bool can_batch(const Group& group) const override {
    return !group.needs_rows && std::ranges::none_of(group.definitions, [](const auto& each) {
      return each.sum_factor.has_value();
    });
  }
  [[nodiscard]] std::unique_ptr<const Kernel> build_batch(
      const Graph& graph, const std::vector<Group>& groups) const override {
    return std::make_unique<LoopKernel>(graph, groups);
  }

  // Attention stays on torch's tape. Which of its kernels runs, and what that saves, changes with
  // the device and with torch's version.
  [[nodiscard]] Rewrite opening_of(std::string_view op) const override {
    if (op == "dropout") return dropout;
    return op == "batch_norm" ? batch_norm : common_opening_of(op);
  }
  [[nodiscard]] Rewrite lowering_of(const OpRow& row) const override {
    return row.attention == nullptr ? row.lower : nullptr;
  }

  // A graph's memory comes from the allocator, as it is captured.
  [[nodiscard]] bool wants_arena(const Graph& graph) const override { return !has_graphs(graph); }

  [[nodiscard]] std::unique_ptr<const Conductor> conductor_for(const Plan& plan) const override {
    if (!has_graphs(plan.graph)) return nullptr;
    std::vector<Stretch> stretches = find_stretches(plan, *this);
    return stretches.empty() ? nullptr
                             : std::make_unique<GraphConductor>(plan, std::move(stretches));
  }
  [[nodiscard]] std::string status_of(const Plan& plan) const override { return tier_of(plan); }
};

}  // namespace

void install(c10::DeviceType type) {
  static const Target* const target = new CudaTarget();
  register_target(type, target);
}

}  // namespace firesteel::cuda
