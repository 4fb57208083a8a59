#include <sstream>

#include "graph/call_out.h"
#include "ops/op_info.h"
#include "passes/build_backward.h"
#include "passes/plan.h"

namespace firesteel {
namespace {

void print_epilogue(std::ostream& out, const EpilogueForm& epilogue) {
  if (epilogue.scale != kNoValue) out << ", scaled";
  if (epilogue.residual != kNoValue) out << ", with a residual";
  if (epilogue.low > -INFINITY || epilogue.high < INFINITY) out << ", clamped";
  if (epilogue.activation) out << ", " << kernels::info(*epilogue.activation).name;
}

void print_region(std::ostream& out, const Region& region) {
  out << "  region of " << region.nodes.size() << " ops -> %" << region.root << ", saves";
  for (const ValueId value : region.saved) out << " %" << value;
  const std::scoped_lock lock(region.mutex);
  for (const auto& backward : region.backwards) {
    if (!backward->plan) continue;
    std::istringstream lines(to_string(backward->plan->graph) + to_string(*backward->plan));
    out << "\n    backward";
    for (std::string line; std::getline(lines, line);) out << "\n    " << line;
  }
}

}  // namespace

const char* kind_of(const Plan& plan, const PlanStep& step) {
  constexpr const char* kKinds[] = {"dispatch", "loop", "product", "attention", "convolution"};
  if (const auto* dispatched = std::get_if<DispatchedNode>(&step.work)) {
    const Node& node = plan.graph.nodes[dispatched->node];
    if (node.region) return "autograd";
    if (CallOut::of(node) != nullptr) return "call";
    if (node.taped) return "taped";
  }
  return kKinds[step.work.index()];
}

std::string label_of(const Plan& plan, size_t step) {
  std::string label = kind_of(plan, plan.steps[step]);
  constexpr size_t kLongest = 80;
  for (const PlanNotes::Op& op : ops_of_step(plan, step)) {
    if (label.size() > kLongest) return label + " ...";
    label += " " + op.name->substr(op.name->find("::") + 2);
  }
  return label;
}

std::string to_string(const Plan& plan) {
  std::ostringstream out;
  out << "plan, with an arena of " << plan.arena_bytes << " bytes:\n";
  for (const PlanStep& step : plan.steps) {
    if (const auto* dispatched = std::get_if<DispatchedNode>(&step.work)) {
      const Node& node = plan.graph.nodes[dispatched->node];
      if (node.region) {
        print_region(out, *node.region);
      } else if (is_exit_mark(node)) {
        out << "  exit";
      } else if (const CallOut* callee = CallOut::of(node)) {
        out << "  call " << callee->name();
      } else {
        out << "  dispatch " << node.op.operator_name() << (node.taped ? ", taped" : "");
      }
    } else if (const auto* loop = std::get_if<FusedLoop>(&step.work)) {
      out << "  loop";
      for (const auto& instruction : loop->instructions)
        out << ' ' << kernels::info(instruction.kind).name;
      out << " ->";
      for (const auto& store : loop->stores) out << " %" << store.value;
      for (const auto& sum : loop->sums) out << " sum %" << sum.value;
    } else if (const auto* product = std::get_if<ProductForm>(&step.work)) {
      out << "  product " << product->m << 'x' << product->k << 'x' << product->n << " -> %"
          << product->out.value;
      print_epilogue(out, product->epilogue);
    } else if (const auto* convolution = std::get_if<ConvolutionForm>(&step.work)) {
      constexpr const char* kKinds[] = {"forward", "by channel", "input gradient",
                                        "weight gradient"};
      out << "  convolution " << kKinds[static_cast<size_t>(convolution->kind)] << " -> %"
          << convolution->written();
      print_epilogue(out, convolution->epilogue);
    } else {
      const auto& attention = std::get<AttentionForm>(step.work);
      const bool is_backward = attention.gradients != nullptr;
      out << "  attention " << (is_backward ? "gradient " : "") << "-> %"
          << (is_backward ? attention.gradients->query : attention.out).value;
    }
    out << '\n';
  }
  return out.str();
}

}  // namespace firesteel
