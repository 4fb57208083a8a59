#include "cuda/conductor.h"

namespace firesteel::cuda {
namespace {

// Nobody waits for it, because its holder may be waiting for the GIL.
std::mutex pools_mutex;

// The plans of a graph for its different sizes share the pools of the stretches that are the same.
std::shared_ptr<Pool> shared_pool(std::string fingerprint) {
  static std::mutex mutex;
  static auto& pools = *new std::unordered_map<std::string, std::weak_ptr<Pool>>();
  const std::scoped_lock lock(mutex);
  if (const auto known = pools.find(fingerprint); known != pools.end()) {
    if (std::shared_ptr<Pool> pool = known->second.lock()) return pool;
  }
  std::erase_if(pools, [](const auto& entry) { return entry.second.expired(); });
  auto pool = std::make_shared<Pool>();
  pools[std::move(fingerprint)] = pool;
  return pool;
}

void poll(Workspace& workspace) {
  if (workspace.overseer != nullptr) workspace.overseer->poll();
}

void release(const PlanStep& step, Workspace& workspace) {
  for (const int32_t slot : step.release) workspace.release(slot);
}

}  // namespace

GraphConductor::GraphConductor(const Plan& plan, std::vector<Stretch> stretches)
    : stretches_(std::move(stretches)) {
  const bool is_resized = std::ranges::any_of(plan.graph.values, &GraphValue::is_resized);
  for (const Stretch& stretch : stretches_)
    pools_.push_back(is_resized ? shared_pool(fingerprint_of(plan, stretch))
                                : std::make_shared<Pool>());
}

void GraphConductor::run(Workspace& workspace) const {
  const std::vector<PlanStep>& steps = workspace.plan().steps;
  size_t next = 0;
  const auto run_until = [&](size_t end, const std::vector<size_t>& done) {
    for (; next < end; ++next) {
      poll(workspace);
      if (!std::ranges::binary_search(done, next)) do_work(steps[next], workspace);
      release(steps[next], workspace);
    }
  };
  for (size_t index = 0; index < stretches_.size(); ++index) {
    const Stretch& stretch = stretches_[index];
    run_until(stretch.begin, {});
    for (const size_t i : stretch.before) do_work(steps[i], workspace);
    if (replay(index, workspace)) next = stretch.end;
    run_until(stretch.end, stretch.before);
  }
  run_until(steps.size(), {});
}

bool GraphConductor::replay(size_t index, Workspace& workspace) const {
  const Stretch& stretch = stretches_[index];
  const std::vector<PlanStep>& steps = workspace.plan().steps;
  {
    const std::unique_lock lock(pools_mutex, std::try_to_lock);
    const auto instance =
        lock ? pools_[index]->instance_for(stretch, workspace, platform_) : nullptr;
    if (!instance) return false;
    // The run can be stopped before a graph, and not within it.
    for (size_t i = stretch.begin; i < stretch.end; ++i) poll(workspace);
    workspace.finish_postponed();
    instance->replay(stretch, workspace);
  }
  for (const size_t i : stretch.after)
    firesteel::run(std::get<DispatchedNode>(steps[i].work), workspace);
  for (size_t i = stretch.begin; i < stretch.end; ++i) release(steps[i], workspace);
  return true;
}

GraphConductor::Status GraphConductor::status() const {
  Status status = {stretches_.size()};
  const std::unique_lock lock(pools_mutex, std::try_to_lock);
  if (!lock) return {.stretches = stretches_.size(), .obstacle = "another thread is using them"};
  for (const std::shared_ptr<Pool>& pool : pools_) {
    status.replayed += pool->obstacle().empty() ? 1 : 0;
    status.instances += pool->size();
    if (status.obstacle.empty()) status.obstacle = pool->obstacle();
  }
  return status;
}

}  // namespace firesteel::cuda
