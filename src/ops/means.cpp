#include "ops/means.h"

#include "ops/installed_torch.h"

namespace firesteel {

// Where eager divides after it has expanded, each element has memory of its own.
bool spread_evenly(Derivation& d, const c10::DimVector& kept, bool restrides) {
  const std::optional<bool> is_view = mean_expands_last();
  return is_view && d.give(0, [&] {
    const Layout& input = d.layout(0);
    const int64_t count = input.numel() / d.result_layout().numel();
    const Expr g = d.gradient().reshape(kept);
    const Expr share = g / count;
    Expr shares = (*is_view && restrides ? share.contiguous() : share).expand(input.sizes);
    if (*is_view || d.is_reordered(0)) return shares;
    if (restrides) return shares.contiguous();
    // The division that eager makes is here only for its layout. Nothing reads it.
    return shares.laid_out((g.expand(input.sizes) / count).layout());
  });
}

}  // namespace firesteel
