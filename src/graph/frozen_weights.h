#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <typeindex>

namespace firesteel {

// The promise of `freeze=True`, which all graphs of one trace share. A target may then keep copies
// of the weights here, in an order that suits it.
class FrozenWeights {
 public:
  // There is one of each type, made on first need.
  template <typename Copies>
  std::shared_ptr<Copies> copies() {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<void>& kept = copies_[typeid(Copies)];
    if (!kept) kept = std::make_shared<Copies>();
    return std::static_pointer_cast<Copies>(kept);
  }

 private:
  std::mutex mutex_;
  std::map<std::type_index, std::shared_ptr<void>> copies_;
};

}  // namespace firesteel
