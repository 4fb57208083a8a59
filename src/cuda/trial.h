// A kernel's first launch. It writes to copies, the dispatcher does the real work, and the device
// compares the two while the host goes on.
#pragma once

#include "cuda/unfused.h"

namespace firesteel::cuda {

class Trial {
 public:
  // Before anything is written.
  Trial(std::span<const Unfused> groups, const Workspace& workspace);

  // Where the kernel is to find a value.
  [[nodiscard]] void* address_of(ValueId value) const;
  // After both have run: a bool on the device.
  [[nodiscard]] at::Tensor differs() const;
  // Puts the kernel's results in place of the dispatcher's.
  void adopt() const;

 private:
  [[nodiscard]] at::Tensor real(ValueId value) const;

  struct Copy {
    ValueId value;
    at::Tensor tensor, floor;
    double tolerance;
  };
  const Workspace& workspace_;
  std::vector<Copy> copies_;
};

}  // namespace firesteel::cuda
