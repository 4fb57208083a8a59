#include "trace/modes.h"

#include <ATen/Context.h>
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/autocast_mode.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/forward_grad.h>

namespace firesteel {
namespace {

const char* intercepting_mode(c10::DispatchKeySet included) {
  static const c10::DispatchKeySet kOrdinary = c10::default_included_set;
  if (at::impl::PythonTorchFunctionTLS::stack_len() > 0) return "a torch function mode";
  if (included.has(c10::DispatchKey::Python)) return "a torch dispatch mode";
  if ((included | kOrdinary) != kOrdinary) return "a function transform or a tracer";
  if (at::SavedTensorDefaultHooks::get_hooks().has_value()) return "a saved-tensor hook";
  return torch::autograd::ForwardADLevel::try_get_by_idx(0) ? "forward-mode differentiation"
                                                            : nullptr;
}

}  // namespace

Facts Modes::facts() const {
  const auto autocast = [&](c10::DispatchKey key, int8_t dtype) {
    return c10::DispatchKeySet(c10::DispatchKeySet::RAW, excluded_keys).has(key)
               ? "False"
               : spell_dtype(dtype);
  };
  return {{"torch.is_grad_enabled()", spell_truth(grad)},
          {"torch.is_inference_mode_enabled()",
           spell_truth(!c10::DispatchKeySet(c10::DispatchKeySet::RAW, included_keys)
                            .has(c10::DispatchKey::ADInplaceOrView))},
          {"(torch.is_autocast_enabled('cpu') and torch.get_autocast_dtype('cpu'))",
           autocast(c10::DispatchKey::AutocastCPU, cpu_autocast_dtype)},
          {"(torch.is_autocast_enabled('cuda') and torch.get_autocast_dtype('cuda'))",
           autocast(c10::DispatchKey::AutocastCUDA, cuda_autocast_dtype)},
          {"torch.get_default_dtype()", spell_dtype(default_dtype)},
          {"torch.backends.mkldnn.enabled", spell_truth(mkldnn)},
          {"torch.backends.cuda.flash_sdp_enabled()", spell_truth(flash_attention)},
          {"torch.backends.cuda.math_sdp_enabled()", spell_truth(math_attention)}};
}

Modes Modes::current() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  const at::Context& context = at::globalContext();
  Modes modes = {.included_keys = keys.included_.raw_repr(),
                 .excluded_keys = keys.excluded_.raw_repr(),
                 .default_dtype = static_cast<int8_t>(c10::get_default_dtype_as_scalartype()),
                 .grad = c10::GradMode::is_enabled(),
                 .mkldnn = context.userEnabledMkldnn(),
                 .flash_attention = context.userEnabledFlashSDP(),
                 .math_attention = context.userEnabledMathSDP(),
                 .intercepted_by = intercepting_mode(keys.included_)};
  if (!keys.excluded_.isSupersetOf(c10::autocast_dispatch_keyset)) {
    modes.cpu_autocast_dtype = static_cast<int8_t>(at::autocast::get_autocast_dtype(c10::kCPU));
    modes.cuda_autocast_dtype = static_cast<int8_t>(at::autocast::get_autocast_dtype(c10::kCUDA));
  }
  return modes;
}

}  // namespace firesteel
