#pragma once

#include "cuda/capture.h"
#include "python/ref.h"

namespace firesteel {

// `begin(device_index, sharing)` starts a capture, and gives an object with `end` and `replay`.
std::unique_ptr<const cuda::Capturer> make_capturer(Ref begin);

}  // namespace firesteel
