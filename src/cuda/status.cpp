#include "cuda/status.h"

#include "cuda/conductor.h"
#include "cuda/kernel.h"

namespace firesteel::cuda {
namespace {

using Tier = Acceleration::Tier;

std::string graphs_of(const Plan& plan, bool& are_used) {
  if (plan.graph.acceleration.tier < Tier::Graphs) return "CUDA graphs were not asked for";
  const auto* conductor = dynamic_cast<const GraphConductor*>(plan.conductor.get());
  if (conductor == nullptr) return "no run of steps that can be captured would repay a CUDA graph";
  const auto [stretches, replayed, instances, obstacle] = conductor->status();
  are_used = replayed > 0;
  return c10::str("CUDA graphs serve ", replayed, " of ", stretches, " stretches, with ", instances,
                  " instances", obstacle.empty() ? "" : "; one has none, because ", obstacle);
}

}  // namespace

std::string why_no_kernels(const Graph& graph) {
  if (graph.acceleration.held_back != nullptr) return graph.acceleration.held_back;
  if (graph.acceleration.tier == Tier::Dispatcher) return "generated kernels were not asked for";
  Platform* platform = Platform::current();
  return platform == nullptr ? "they need NVIDIA's CUDA" : platform->failure();
}

std::string tier_of(const Plan& plan) {
  if (const std::string reason = why_no_kernels(plan.graph); !reason.empty())
    return "tier 0: " + reason;
  size_t loops = 0, serving = 0, waiting = 0;
  std::string retired;
  for (const PlanStep& step : plan.steps) {
    const LoopKernel* kernel = LoopKernel::of(step);
    if (kernel == nullptr) continue;
    const std::vector<std::string> retirements = kernel->retirements();
    for (const std::string& text : retirements) {
      if (retired.find(text) == std::string::npos) retired += "; " + text;
    }
    ++loops;
    if (retirements.empty()) ++(kernel->is_settled() ? serving : waiting);
  }
  bool has_graphs = false;
  const std::string graphs = graphs_of(plan, has_graphs);
  return c10::str("tier ",
                  has_graphs    ? 2
                  : serving > 0 ? 1
                                : 0,
                  ": generated kernels serve ", serving, " of ", loops, " loops",
                  waiting == 0 ? "" : c10::str("; ", waiting, " are being compiled or checked"),
                  retired, "; ", graphs);
}

}  // namespace firesteel::cuda
