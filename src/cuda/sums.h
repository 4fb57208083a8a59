// The second launch of sums that were left as shares. One launch serves many, so they wait until
// a step reads one. The gradients of biases and norms wait for the end of the plan.
#pragma once

#include "cuda/module.h"
#include "cuda/platform.h"
#include "cuda/schedule.h"
#include "cuda/words.h"
#include "runtime/workspace.h"

namespace firesteel::cuda {

// It is tried along with the first kernels that need it, and never by itself.
Module& module_for_sums(Platform& platform, c10::Device device);

struct SumJob {
  SumJob(const Loop::Output& output, const Schedule::Sum& sum);

  ValueId result;
  int64_t byte_offset, blocks = 0;
  std::vector<Word> words;
};

class PendingSums final : public Postponed {
 public:
  PendingSums(const Driver& driver, const Module& module, c10::Device device)
      : driver_(driver), module_(module), device_(device) {}

  [[nodiscard]] bool is_for(const Module& module) const { return &module == &module_; }
  void add(const SumJob& job, const at::Tensor& shares, void* result);
  void finish() override;

 private:
  const Driver& driver_;
  const Module& module_;
  c10::Device device_;
  JobList jobs_;
  std::vector<at::Tensor> shares_;
};

}  // namespace firesteel::cuda
