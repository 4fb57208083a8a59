#pragma once

namespace firesteel::cpu {

// Whether `firesteel::draw_mask_` gives the bits of `bernoulli_`, and leaves the generator as that
// does. It is tried once, because a build of torch with MKL may draw in another way.
bool can_draw_masks();

}  // namespace firesteel::cpu
