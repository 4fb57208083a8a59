#include "cuda/module.h"

#include "cuda/source.h"

namespace firesteel::cuda {

using enum Module::State;

std::string Module::why_retired() const {
  const std::scoped_lock lock(mutex_);
  return reason_;
}

void Module::take_binary(std::string binary) {
  const std::scoped_lock lock(mutex_);
  binary_ = std::move(binary);
  state_ = Compiled;
  is_compiled_.notify_all();
}

void Module::retire(std::string reason) {
  const std::scoped_lock lock(mutex_);
  reason_ = std::move(reason);
  state_ = Retired;
  is_compiled_.notify_all();
}

Module::State Module::advance(const Stream& stream, bool waits) {
  std::unique_lock lock(mutex_);
  if (waits) is_compiled_.wait(lock, [&] { return state_ != Compiling; });
  try {
    if (state_ == Compiled) {
      function_ = stream.load(std::exchange(binary_, {}), kKernelName);
      state_ = Untried;
    } else if (state_ == Checking && driver_.has_happened(event_, waits)) {
      const bool differs = *std::exchange(differs_, {}).const_data_ptr<bool>();
      event_.reset();
      if (differs) reason_ = "its first results differed from the dispatcher's";
      state_ = differs ? Retired : Trusted;
    }
  } catch (const std::runtime_error& error) {
    reason_ = error.what();
    state_ = Retired;
  }
  return state_;
}

bool Module::begin_trial() {
  State expected = Untried;
  return state_.compare_exchange_strong(expected, Trying);
}

void Module::abandon_trial() {
  State expected = Trying;
  state_.compare_exchange_strong(expected, Untried);
}

void Module::await_verdict(at::Tensor differs, Event event) {
  const std::scoped_lock lock(mutex_);
  differs_ = std::move(differs);
  event_ = std::move(event);
  state_ = Checking;
}

}  // namespace firesteel::cuda
