// The instances of one stretch, and when to capture another. Only one thread at a time may use any
// pool, because captures cannot overlap and graphs share memory.
#pragma once

#include <deque>

#include "cuda/instance.h"

namespace firesteel::cuda {

class Pool {
 public:
  // Null if this run has to queue the steps itself.
  std::shared_ptr<Instance> instance_for(const Stretch& stretch, const Workspace& workspace,
                                         Platform& platform);

  // Why the last run had no instance; empty if it had one.
  [[nodiscard]] const std::string& obstacle() const { return obstacle_; }
  [[nodiscard]] size_t size() const { return instances_.size(); }

 private:
  bool is_familiar(Circumstances& now, const Stretch& stretch, const Graph& graph);
  std::shared_ptr<Instance> none(std::string_view obstacle);

  std::vector<std::shared_ptr<Instance>> instances_;  // The last used is last.
  std::vector<const void*> last_addresses_;
  std::vector<bool> is_copied_;  // By input: it is small, and has been seen to move.
  std::deque<Circumstances> misses_;
  int64_t captures_ = 0;
  bool has_failed_ = false;
  std::string obstacle_ = "it has not run yet";
};

}  // namespace firesteel::cuda
