#include "ops/without_hooks.h"

#include <ATen/SavedTensorHooks.h>

namespace firesteel {

WithoutSavedTensorHooks::WithoutSavedTensorHooks()
    : was_without_(at::SavedTensorDefaultHooks::set_tracing(true)) {}

WithoutSavedTensorHooks::~WithoutSavedTensorHooks() {
  at::SavedTensorDefaultHooks::set_tracing(was_without_);
}

}  // namespace firesteel
