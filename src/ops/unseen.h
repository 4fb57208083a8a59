// Work of our own, which a checkpoint must not count. This header needs none of torch's.
#pragma once

#include <memory>

namespace c10::impl {
struct TorchDispatchModeTLS;
}

namespace firesteel {

// While it lives, no dispatch mode sees an op.
class WithoutDispatchModes {
 public:
  WithoutDispatchModes();
  ~WithoutDispatchModes();
  WithoutDispatchModes(const WithoutDispatchModes&) = delete;
  WithoutDispatchModes& operator=(const WithoutDispatchModes&) = delete;

 private:
  std::unique_ptr<c10::impl::TorchDispatchModeTLS> modes_;
};

// The same, and what autograd saves passes no hook.
class Unseen {
 public:
  Unseen();
  ~Unseen();
  Unseen(const Unseen&) = delete;
  Unseen& operator=(const Unseen&) = delete;

 private:
  WithoutDispatchModes modes_;
  bool was_without_hooks_;
};

}  // namespace firesteel
