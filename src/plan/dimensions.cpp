#include "plan/dimensions.h"

#include <algorithm>
#include <numeric>

namespace firesteel {

c10::DimVector merge_dimensions(c10::IntArrayRef domain, std::span<c10::DimVector* const> strides,
                                bool keeps_rows, size_t fewest) {
  // The first tensor that moves along the most dimensions decides their order.
  const c10::DimVector& lead = **std::ranges::min_element(
      strides, {}, [](const c10::DimVector* each) { return std::ranges::count(*each, 0); });
  c10::DimVector order(domain.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end() - (keeps_rows ? 1 : 0), [&](int64_t a, int64_t b) {
    return lead[b] != 0 && (lead[a] == 0 || lead[a] > lead[b]);
  });

  c10::DimVector sizes, sources;  // The latter are the dimensions that give the strides.
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    if (domain[*dim] == 1) continue;
    const auto continues = [&](const c10::DimVector* each) {
      return (*each)[*dim] == (*each)[sources.back()] * sizes.back();
    };
    if (sizes.size() > (keeps_rows ? 1 : 0) && std::ranges::all_of(strides, continues)) {
      sizes.back() *= domain[*dim];
    } else {
      sizes.push_back(domain[*dim]);
      sources.push_back(*dim);
    }
  }
  sizes.resize(std::max(sizes.size(), fewest), 1);
  for (c10::DimVector* each : strides) {
    c10::DimVector merged(sizes.size(), 0);
    for (size_t i = 0; i < sources.size(); ++i) merged[i] = (*each)[sources[i]];
    *each = std::move(merged);
  }
  return sizes;
}

}  // namespace firesteel
