// One capture of a stretch. A CUDA graph holds addresses, so each input is either checked to lie
// where it did, or copied to a place of the instance's own. Results lie in the graph's memory. They
// are copied out at once, or lent, and then the instance rests until the last of them is dropped.
#pragma once

#include "cuda/platform.h"
#include "cuda/stretches.h"
#include "runtime/workspace.h"

namespace firesteel::cuda {

// All that a run has to have in common with a capture.
struct Circumstances {
  Handle stream;
  uint32_t flags;
  std::vector<const void*> addresses;  // By input; null for one that is copied.

  bool operator==(const Circumstances&) const = default;
};

class Instance : public std::enable_shared_from_this<Instance> {
 public:
  // It captures, and so runs nothing. Throws if that fails.
  Instance(const Stretch& stretch, const Workspace& workspace, const Capturer& capturer,
           Circumstances given);

  [[nodiscard]] bool suits(const Circumstances& now) const;
  // Does the captured steps.
  void replay(const Stretch& stretch, Workspace& workspace);

 private:
  void queue_steps(const Stretch& stretch, const Workspace& workspace);

  Circumstances circumstances_;
  std::vector<at::Tensor> inputs_, outputs_;
  std::shared_ptr<Capture> capture_;
  uint32_t unfused_ops_ = 0;
};

}  // namespace firesteel::cuda
