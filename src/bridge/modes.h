// This header needs none of torch's.
#pragma once

#include <optional>

#include "bridge/facts.h"

namespace firesteel {

// Whose `__torch_function__` is asked. In the order of torch's own enumeration.
enum class Overrides : int8_t { All, OfModes, None };

// The state of the thread and of torch that changes what an op does.
struct Modes {
  uint64_t included_keys = 0, excluded_keys = 0;
  int8_t default_dtype = 0, cpu_autocast_dtype = 0, cuda_autocast_dtype = 0;
  // Of `set_default_device` or a `torch.device` block; -1 without one.
  int8_t default_device_type = -1, default_device_index = -1;
  bool grad = false, mkldnn = false, flash_attention = false, math_attention = false;
  bool deterministic = false, fills_memory = false, detects_anomalies = false;
  bool warns_always = false, flushes_denormals = false;
  // Where torch has CUDA: the current device, and a bit for each flag that chooses its kernels.
  int8_t cuda_device = -1;
  uint16_t cuda_flags = 0;
  // The torch function modes on the stack, unless a default device is the only one.
  int16_t function_modes = 0;
  Overrides overrides = Overrides::All;
  bool under_checkpoint = false;  // Its hooks take what is saved for backward.
  // If the only dispatch mode is a policy of that checkpoint's which plans can pass by, a number
  // for the ops that it keeps. See python/firesteel/_selective.py.
  int16_t selection = -1;
  // Names a mode that has to see every op, if one is active. Nothing is recorded under it.
  const char* intercepted_by = nullptr;
  // One such mode, which a program cannot simply leave.
  static constexpr char kReplacedKernel[] = "a replaced kernel";

  static Modes current();
  [[nodiscard]] bool has_autocast() const;
  [[nodiscard]] Facts facts() const;
  bool operator==(const Modes&) const = default;
};

void set_grad_mode(bool enabled);

// Gives the earlier state.
Overrides exchange_overrides(Overrides overrides);

// While it lives, calls of torch's ask no `__torch_function__`.
class HiddenOverrides {
 public:
  explicit HiddenOverrides(bool hides = true) {
    if (hides) afterwards_ = exchange_overrides(Overrides::None);
  }
  ~HiddenOverrides() {
    if (afterwards_) exchange_overrides(*afterwards_);
  }
  HiddenOverrides(const HiddenOverrides&) = delete;
  HiddenOverrides& operator=(const HiddenOverrides&) = delete;

 private:
  std::optional<Overrides> afterwards_;
};

}  // namespace firesteel
