#include "cpu/packed_weights.h"

#include <ATen/EmptyTensor.h>

#include <cstring>

#include "cpu/buffer.h"
#include "cpu/silent_writes.h"
#include "cpu/threads.h"

namespace firesteel::cpu {

namespace {

// Catches most writes that go through `.data` or NumPy.
uint64_t fingerprint_of(const at::Tensor& weight) {
  constexpr int64_t kSamples = 7;
  const auto* bytes = static_cast<const char*>(weight.const_data_ptr());
  const int64_t last = weight.is_non_overlapping_and_dense() ? weight.numel() - 1 : 0;
  uint64_t hash = 0;
  for (int64_t i = 0; i <= kSamples; ++i) {
    uint32_t bits = 0;  // A weight may lie at any address.
    std::memcpy(&bits, bytes + last * i / kSamples * weight.itemsize(),
                std::min(sizeof bits, weight.itemsize()));
    hash = hash * 0x9E3779B97F4A7C15ULL + bits;
  }
  return hash;
}

}  // namespace

PackedWeights::PackedWeights() { watch_silent_writes(); }

at::Tensor PackedWeights::get(const at::Tensor& weight, const simd::Product& product) {
  if (weight.is_inference()) return {};
  c10::TensorImpl* impl = weight.unsafeGetTensorImpl();
  c10::StorageImpl* storage = weight.storage().unsafeGetStorageImpl();
  const void* data = weight.const_data_ptr();
  const uint32_t version = impl->version_counter().current_version();
  const uint32_t silent_writes = silent_writes_to(weight.storage());
  const std::array geometry = {
      static_cast<const float*>(product.right) - static_cast<const float*>(data), product.right_k,
      product.right_n, product.k, product.n};
  const uint64_t fingerprint = fingerprint_of(weight);
  const std::scoped_lock lock(mutex_);
  for (auto [found, end] = entries_.equal_range(impl); found != end;) {
    const Entry& entry = found->second;
    if (entry.version != version || entry.silent_writes != silent_writes ||
        entry.fingerprint != fingerprint || entry.data != data ||
        entry.storage._unsafe_get_target() != storage) {
      found = entries_.erase(found);
    } else if (entry.geometry == geometry) {
      return entry.packed;
    } else {
      ++found;
    }
  }
  std::erase_if(entries_, [](const auto& entry) { return entry.second.weight.expired(); });

  constexpr int64_t kPanel = simd::kProductPanel;
  const int64_t panels = divide_up(product.n, kPanel);
  at::Tensor packed = at::detail::empty_cpu({panels * kPanel * product.k}, c10::kFloat);
  auto* to = packed.mutable_data_ptr<float>();
  prefer_huge_pages(to, static_cast<int64_t>(packed.nbytes()));
  share_out(panels, product.n * product.k, [&](int64_t begin, int64_t end) {
    simd::Product part = product;
    part.right = product.right_at(begin * kPanel * product.right_n);
    part.n = std::min(end * kPanel, product.n) - begin * kPanel;
    simd::active().pack(part, to + begin * kPanel * product.k);
  });
  entries_.emplace(
      impl, Entry{c10::weak_intrusive_ptr(c10::intrusive_ptr<c10::TensorImpl>::reclaim_copy(impl)),
                  weight.storage().getWeakStorageImpl(), geometry, data, version, silent_writes,
                  fingerprint, packed});
  return packed;
}

}  // namespace firesteel::cpu
