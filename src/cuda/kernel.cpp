#include "cuda/kernel.h"

#include "cuda/launch.h"

namespace firesteel::cuda {

LoopKernel::LoopKernel(const Graph& graph, std::span<const Group> groups) {
  std::vector<Loop> loops;
  loops.reserve(groups.size());
  for (const Group& group : groups) loops.emplace_back(graph, group);
  for (size_t first = 0; first < groups.size(); first += launches_.back()->groups().size())
    launches_.push_back(
        std::make_unique<Launch>(graph, groups.subspan(first), std::span(loops).subspan(first)));
}

LoopKernel::~LoopKernel() = default;

void LoopKernel::run(Workspace& workspace) const {
  for (const auto& launch : launches_) launch->run(workspace);
}

std::string LoopKernel::describe() const {
  std::string text;
  for (const auto& launch : launches_) text += (text.empty() ? "" : "; ") + launch->describe();
  return text;
}

const LoopKernel* LoopKernel::of(const PlanStep& step) {
  const auto* launch = std::get_if<KernelLaunch>(&step.work);
  return launch == nullptr ? nullptr : dynamic_cast<const LoopKernel*>(launch->kernel.get());
}

std::vector<ValueId> LoopKernel::written() const {
  std::vector<ValueId> values;
  for (const auto& launch : launches_) {
    for (const Unfused& group : launch->groups()) {
      for (const Unfused::Result& result : group.results) values.push_back(result.value);
    }
  }
  return values;
}

bool LoopKernel::takes_numbers() const {
  return std::ranges::any_of(launches_, [](const auto& launch) {
    return std::ranges::any_of(launch->groups(), &Unfused::takes_numbers);
  });
}

bool LoopKernel::is_settled() const { return std::ranges::all_of(launches_, &Launch::is_settled); }

std::vector<std::string> LoopKernel::retirements() const {
  std::vector<std::string> all;
  for (const auto& launch : launches_) {
    if (std::string text = launch->retirement(); !text.empty()) all.push_back(std::move(text));
  }
  return all;
}

std::string LoopKernel::fingerprint() const {
  std::string text;
  for (const auto& launch : launches_) text += launch->fingerprint();
  return text;
}

}  // namespace firesteel::cuda
