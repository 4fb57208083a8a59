#include <sstream>

#include "graph/call_out.h"
#include "plan/compiled_backward.h"

namespace firesteel {
namespace {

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
  const Node* node = plan.dispatched_by(step);
  if (node == nullptr) return std::get<KernelLaunch>(step.work).kind;
  if (node->region) return "autograd";
  if (CallOut::of(*node) != nullptr) return "call";
  return node->taped ? "taped" : "dispatch";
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

std::string status_of(const Plan& plan) {
  std::string status;
  for (const Target* target : targets_of(plan.graph)) status += target->status_of(plan);
  return status;
}

std::string to_string(const Plan& plan) {
  std::ostringstream out;
  out << "plan, with an arena of " << plan.arena_bytes() << " bytes:\n";
  if (const std::string status = status_of(plan); !status.empty()) out << "  " << status << '\n';
  for (const PlanStep& step : plan.steps) {
    const Node* node = plan.dispatched_by(step);
    if (node == nullptr) {
      const auto& launch = std::get<KernelLaunch>(step.work);
      out << "  " << launch.kind << ' ' << launch.kernel->describe();
    } else if (node->region) {
      print_region(out, *node->region);
    } else if (is_exit_mark(*node)) {
      out << "  exit";
    } else if (const CallOut* callee = CallOut::of(*node)) {
      out << "  call " << callee->name();
    } else {
      out << "  dispatch " << node->op.operator_name() << (node->taped ? ", taped" : "");
    }
    out << '\n';
  }
  return out.str();
}

}  // namespace firesteel
