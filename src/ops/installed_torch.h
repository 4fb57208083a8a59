// Where torch's versions differ in a derivative, the installed one is asked. An answer is empty if
// it cannot be had now or fits no rule of ours, and the op then stays on torch's tape.
#pragma once

#include <optional>

namespace firesteel {

// Whether `clamp` passes a gradient on at a bound.
std::optional<bool> passes_at_bounds();

// Whether the gradient of a mean is an expanded view.
std::optional<bool> mean_expands_last();

// Whether the logistic loss weighs a sigmoid for each class, which shows for infinite targets.
std::optional<bool> logistic_loss_has_two_terms();

}  // namespace firesteel
