#pragma once

#include "runtime/executor.h"

namespace firesteel {

struct JoinedRegions;

// The last part of sums, which kernels may leave until a step reads one, or to the end of the run.
class Postponed {
 public:
  virtual ~Postponed() = default;
  virtual void finish() = 0;
};

// The values of one run of a plan.
class Workspace {
 public:
  Workspace(const Plan& plan, std::span<const PlanInput> inputs)
      : plan_(plan), inputs_(inputs), owned_(plan.slot_count - inputs.size()) {
    for (const auto& [device, bytes] : plan.arenas)
      arenas_.push_back(target_for(device)->allocate_arena(device, bytes));
  }

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const c10::Scalar& number(ValueId value) const {
    return inputs_[plan_.slots[value]].number;
  }
  [[nodiscard]] const at::Tensor& tensor(ValueId value) const {
    return in_slot(plan_.slots[value]);
  }
  at::Tensor& owned_slot(int32_t slot) { return owned_[slot - inputs_.size()]; }
  void release(int32_t slot) {
    at::Tensor* tensor = slot < std::ssize(inputs_) ? inputs_[slot].disposable : &owned_slot(slot);
    if (tensor != nullptr) tensor->reset();
  }

  [[nodiscard]] const void* read(ValueId value) const {
    const Place place = plan_.places[value];
    const void* base =
        place.slot < 0 ? arenas_[place.arena].get() : in_slot(place.slot).const_data_ptr();
    return static_cast<const char*>(base) + place.byte_offset;
  }
  // Memory that is shared copy-on-write moves here, so ask for it before any address to read.
  [[nodiscard]] void* write(ValueId value) const {
    const Place place = plan_.places[value];
    void* base =
        place.slot < 0 ? arenas_[place.arena].get() : in_slot(place.slot).mutable_data_ptr();
    return static_cast<char*>(base) + place.byte_offset;
  }

  std::shared_ptr<JoinedRegions> joined;
  Overseer* overseer = nullptr;
  bool drops_results = false;
  std::unique_ptr<Postponed> postponed;
  uint32_t unfused_ops = 0;  // Those of kernels that had the dispatcher stand in for them.

  void finish_postponed() {
    if (const auto work = std::move(postponed)) work->finish();
  }

 private:
  [[nodiscard]] const at::Tensor& in_slot(int32_t slot) const {
    return slot < std::ssize(inputs_) ? *inputs_[slot].tensor : owned_[slot - inputs_.size()];
  }

  const Plan& plan_;
  std::span<const PlanInput> inputs_;
  c10::SmallVector<at::Tensor, 8> owned_;
  c10::SmallVector<c10::DataPtr, 1> arenas_;
};

void join_autograd(const std::shared_ptr<const Region>& region, Workspace& workspace);
void run(const DispatchedNode& step, Workspace& workspace);
// All of a step but its releases.
void do_work(const PlanStep& step, Workspace& workspace);

}  // namespace firesteel
