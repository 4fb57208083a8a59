// This header needs none of torch's.
#pragma once

namespace firesteel {

// While it lives, what autograd saves passes no hook. A checkpoint would count it.
class WithoutSavedTensorHooks {
 public:
  WithoutSavedTensorHooks();
  ~WithoutSavedTensorHooks();
  WithoutSavedTensorHooks(const WithoutSavedTensorHooks&) = delete;
  WithoutSavedTensorHooks& operator=(const WithoutSavedTensorHooks&) = delete;

 private:
  bool was_without_;
};

}  // namespace firesteel
