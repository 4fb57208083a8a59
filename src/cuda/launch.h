// One generated kernel with its parameters, and the ops that stand in for it.
#pragma once

#include "cuda/source.h"
#include "cuda/sums.h"
#include "cuda/unfused.h"

namespace firesteel::cuda {

class Launch {
 public:
  // Takes as many of the groups, and of their loops, as its parameters have room for.
  Launch(const Graph& graph, std::span<const Group> groups, std::span<Loop> loops);

  void run(Workspace& workspace) const;

  [[nodiscard]] std::span<const Unfused> groups() const { return groups_; }
  [[nodiscard]] bool is_settled() const;
  [[nodiscard]] std::string describe() const;
  // Empty unless it is retired.
  [[nodiscard]] std::string retirement() const;
  [[nodiscard]] std::string fingerprint() const;

 private:
  struct Variant {
    Source source;
    size_t loops = 1;
    int64_t width = 1, bytes_of_shares = 0;
    std::vector<SumJob> sums;
    Module *module = nullptr, *for_sums = nullptr;
  };
  using Addresses = c10::function_ref<void*(ValueId)>;

  [[nodiscard]] Variant variant_of(std::span<const Loop> loops, bool may_pack) const;
  [[nodiscard]] const Variant& variant_for(const Workspace& workspace) const;
  bool advance(const Variant& variant, const Stream& stream) const;
  bool queue(const Variant& variant, const Stream& stream, Workspace& workspace,
             Addresses address_of, bool may_postpone) const;
  void try_out(const Variant& variant, const Stream& stream, Workspace& workspace) const;
  void run_unfused(Workspace& workspace) const;

  Platform& platform_ = *Platform::current();
  c10::Device device_;
  bool waits_;
  Variant packed_;
  std::vector<Loop> loops_;
  std::vector<Unfused> groups_;
  // For tensors that start at odd places in their storage. It is made when a run first has one.
  mutable std::once_flag has_unpacked_;
  mutable std::unique_ptr<const Variant> unpacked_;
  mutable std::atomic<const Variant*> latest_ = &packed_;
};

}  // namespace firesteel::cuda
