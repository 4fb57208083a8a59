#include "cuda/pool.h"

#include <ATen/Context.h>

#include "cuda/flags.h"
#include "cuda/kernel.h"
#include "cuda/tuning.h"
#include "graph/faults.h"

namespace firesteel::cuda {
namespace {

// No guard covers a backward, which may run under other settings than its forward.
uint32_t flags_now() {
  at::Context& context = at::globalContext();
  return flag_bits() | static_cast<uint32_t>(context.deterministicAlgorithms()) << 16U |
         static_cast<uint32_t>(context.sDPPriorityOrder()[0]) << 17U;
}

bool is_free(const std::shared_ptr<Instance>& instance) { return instance.use_count() == 1; }

}  // namespace

std::shared_ptr<Instance> Pool::none(std::string_view obstacle) {
  obstacle_ = obstacle;
  return nullptr;
}

// Leaves in `now` only the addresses that a new instance would depend on.
bool Pool::is_familiar(Circumstances& now, const Stretch& stretch, const Graph& graph) {
  is_copied_.resize(now.addresses.size());
  const std::vector<const void*> last = std::exchange(last_addresses_, now.addresses);
  for (size_t i = 0; i < last.size(); ++i) {
    const Layout& layout = graph.layout(stretch.inputs[i].value);
    if (last[i] != now.addresses[i] && !stretch.inputs[i].is_written &&
        layout.span() * layout.item_bytes() <= kLargestCopiedInput)
      is_copied_[i] = true;
    if (!is_copied_[i]) continue;
    now.addresses[i] = nullptr;
    for (Circumstances& miss : misses_) miss.addresses[i] = nullptr;
  }
  if (std::ssize(misses_) == kRememberedRuns) misses_.pop_front();
  misses_.push_back(now);
  return std::ranges::count(misses_, now) >= kRunsBeforeCapture;
}

std::shared_ptr<Instance> Pool::instance_for(const Stretch& stretch, const Workspace& workspace,
                                             Platform& platform) {
  if (has_failed_) return nullptr;
  const Stream stream(platform.driver(), stretch.device);
  if (stream.is_capturing()) return none("the program is capturing a graph of its own");
  Circumstances now = {stream.handle(), flags_now()};
  for (const Stretch::Input& input : stretch.inputs) {
    if (input.is_written) std::ignore = workspace.write(input.value);
  }
  for (const Stretch::Input& input : stretch.inputs)
    now.addresses.push_back(workspace.tensor(input.value).const_data_ptr());

  const auto found = std::ranges::find_if(
      instances_, [&](const auto& each) { return is_free(each) && each->suits(now); });
  if (found != instances_.end()) {
    std::rotate(found, found + 1, instances_.end());
    obstacle_.clear();
    return instances_.back();
  }
  const Plan& plan = workspace.plan();
  if (!is_familiar(now, stretch, plan.graph))
    return none("its inputs have not yet come back to the same addresses");
  const bool is_settled = std::ranges::all_of(stretch.captured, [&](size_t i) {
    const LoopKernel* kernel = LoopKernel::of(plan.steps[i]);
    return kernel == nullptr || kernel->is_settled();
  });
  if (!is_settled) return none("its kernels are not ready");
  if (captures_ == kMostCaptures) return none("large or written inputs keep moving");
  if (std::ssize(instances_) == kMostInstances) {
    const auto oldest = std::ranges::find_if(instances_, is_free);
    if (oldest == instances_.end()) return none("all its instances wait for their backwards");
    instances_.erase(oldest);
  }
  try {
    ++captures_;
    instances_.push_back(
        std::make_shared<Instance>(stretch, workspace, platform.capturer(), std::move(now)));
  } catch (const std::exception& error) {
    has_failed_ = true;
    instances_.clear();
    return none("its capture failed: " + first_line(error));
  }
  obstacle_.clear();
  return instances_.back();
}

}  // namespace firesteel::cuda
