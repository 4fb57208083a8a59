// The copies that `freeze=True` keeps of weights, in the order in which products read them.
#pragma once

#include <ATen/core/Tensor.h>

#include <mutex>
#include <unordered_map>

#include "cpu/simd/routines.h"

namespace firesteel::cpu {

class PackedWeights {
 public:
  PackedWeights();

  // The product's right operand, which lies in `weight`, packed. It is packed anew if the weight's
  // version, its memory or a sample of its values has changed, or if an op has written it silently.
  // Undefined for a tensor that has no version.
  at::Tensor get(const at::Tensor& weight, const simd::Product& product);

 private:
  struct Entry {
    c10::weak_intrusive_ptr<c10::TensorImpl> weight;
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    std::array<int64_t, 5> geometry;
    const void* data;
    uint32_t version, silent_writes;
    uint64_t fingerprint;
    at::Tensor packed;
  };

  std::mutex mutex_;
  std::unordered_multimap<const c10::TensorImpl*, Entry> entries_;
};

}  // namespace firesteel::cpu
