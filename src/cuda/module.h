// One kernel's text on one device, on its way from the compiler to being trusted.
#pragma once

#include <ATen/core/Tensor.h>

#include <condition_variable>

#include "cuda/driver.h"

namespace firesteel::cuda {

class Module {
 public:
  enum class State : uint8_t {
    Compiling,
    Compiled,
    Untried,   // It is loaded.
    Trying,    // A thread is queueing its first launch.
    Checking,  // The device has yet to say how that compares with the dispatcher's results.
    Trusted,
    Retired,
  };

  explicit Module(const Driver& driver) : driver_(driver) {}

  [[nodiscard]] State state() const { return state_; }
  // From Untried on.
  [[nodiscard]] Handle function() const { return function_; }
  [[nodiscard]] std::string why_retired() const;

  void take_binary(std::string binary);
  void retire(std::string reason);

  // Moves on as far as it can, without waiting unless that is asked for. Not during a capture.
  State advance(const Stream& stream, bool waits);

  // True for the one caller that may try it. That then calls one of the next two, or retires it.
  bool begin_trial();
  void abandon_trial();
  // `differs` is a bool in host memory, which is valid once the event has happened.
  void await_verdict(at::Tensor differs, Event event);

 private:
  const Driver& driver_;
  mutable std::mutex mutex_;
  std::condition_variable is_compiled_;
  std::atomic<State> state_ = State::Compiling;
  std::string binary_, reason_;
  Handle function_ = nullptr;
  at::Tensor differs_;
  Event event_;
};

}  // namespace firesteel::cuda
