#include "ops/unseen.h"

#include <ATen/SavedTensorHooks.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

namespace firesteel {

using c10::impl::TorchDispatchModeTLS;

WithoutDispatchModes::WithoutDispatchModes() {
  if (!TorchDispatchModeTLS::any_modes_set()) return;
  modes_ = std::make_unique<TorchDispatchModeTLS>(TorchDispatchModeTLS::get_state());
  TorchDispatchModeTLS::set_state({});
}

WithoutDispatchModes::~WithoutDispatchModes() {
  if (modes_) TorchDispatchModeTLS::set_state(std::move(*modes_));
}

Unseen::Unseen() : was_without_hooks_(at::SavedTensorDefaultHooks::set_tracing(true)) {}

Unseen::~Unseen() { at::SavedTensorDefaultHooks::set_tracing(was_without_hooks_); }

}  // namespace firesteel
