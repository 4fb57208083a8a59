#include "bridge/modes.h"

#include <ATen/Context.h>
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/autocast_mode.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/Device.h>
#include <torch/csrc/PyInterpreter.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/forward_grad.h>
#include <torch/csrc/utils/device_lazy_init.h>

#include <limits>

#include "cuda/flags.h"
#include "cuda/platform.h"
#include "policy/policy.h"
#include "policy/python_kernels.h"
#include "python/building.h"
#include "runtime/torch_versions.h"

namespace firesteel {
namespace {

// That mode only adds an argument to factories, which the dispatcher then shows.
std::optional<c10::Device> device_of_only_function_mode() {
  using Stack = at::impl::PythonTorchFunctionTLS;
  PyObject* mode =
      Stack::stack_len() == 1 ? Stack::get_stack_at(0)->ptr(getPyInterpreter()) : nullptr;
  if (mode == nullptr || as_object(Py_TYPE(mode)) != "torch.utils._device:DeviceContext"_object)
    return std::nullopt;
  const Ref device = checked(PyObject_GetAttr(mode, "device"_id));
  if (!THPDevice_Check(device.get())) return std::nullopt;
  return reinterpret_cast<THPDevice*>(device.get())->device;
}

bool flushes_denormals_now() {
  const volatile double least = std::numeric_limits<double>::denorm_min();
  return least == 0;
}

// Asking must not start CUDA, after which the process could not fork.
int8_t current_cuda_device() {
  if (PyDict_GetItem("torch.cuda:__dict__"_object, "_initialized"_id) != Py_True ||
      !c10::impl::hasDeviceGuardImpl(c10::kCUDA) || torch::utils::is_device_in_bad_fork(c10::kCUDA))
    return 0;
  return c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice().index();
}

// `redispatch_function` sets this, from torch 2.13 on.
template <typename Stack>
bool skips_an_override() {
  if constexpr (requires { Stack::peek_skip_next(); }) return Stack::peek_skip_next();
  return false;
}

bool is_hook_of_checkpoint(PyObject* unpack) {
  if (!PyFunction_Check(unpack)) return false;
  PyObject* module = PyDict_GetItem(PyFunction_GET_GLOBALS(unpack), "__name__"_id);
  return module != nullptr && PyUnicode_Check(module) &&
         text_of(module) == "torch.utils.checkpoint" &&
         is_one_of(name_of_code(PyFunction_GET_CODE(unpack)),
                   "_checkpoint_hook.__init__.<locals>.unpack_hook "
                   "_recomputation_hook.__init__.<locals>.unpack_hook");
}

const char* intercepting_mode(c10::DispatchKeySet included, bool has_foreign_hooks) {
  static const c10::DispatchKeySet kOrdinary = c10::default_included_set;
  if (skips_an_override<at::impl::PythonTorchFunctionTLS>()) return "redispatch_function";
  if (replaces_builtin_kernel()) return Modes::kReplacedKernel;
  if (included.has(c10::DispatchKey::Python)) return "a torch dispatch mode";
  if ((included | kOrdinary) != kOrdinary) return "a function transform or a tracer";
  if (has_foreign_hooks) return "a saved-tensor hook";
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
  Facts all = {{"torch.is_grad_enabled()", spell_truth(grad)},
               {"torch.is_inference_mode_enabled()",
                spell_truth(!c10::DispatchKeySet(c10::DispatchKeySet::RAW, included_keys)
                                 .has(c10::DispatchKey::ADInplaceOrView))},
               {"(torch.is_autocast_enabled('cpu') and torch.get_autocast_dtype('cpu'))",
                autocast(c10::DispatchKey::AutocastCPU, cpu_autocast_dtype)},
               {"(torch.is_autocast_enabled('cuda') and torch.get_autocast_dtype('cuda'))",
                autocast(c10::DispatchKey::AutocastCUDA, cuda_autocast_dtype)},
               {"torch.get_default_dtype()", spell_dtype(default_dtype)},
               {"str(torch.get_default_device())",
                "'" +
                    c10::Device(c10::DeviceType(std::max<int8_t>(default_device_type, 0)),
                                default_device_index)
                        .str() +
                    "'"},
               {"torch.are_deterministic_algorithms_enabled()", spell_truth(deterministic)},
               {"torch.is_anomaly_enabled()", spell_truth(detects_anomalies)},
               {"torch.is_warn_always_enabled()", spell_truth(warns_always)},
               {"torch.backends.mkldnn.enabled", spell_truth(mkldnn)},
               {"torch.backends.cuda.flash_sdp_enabled()", spell_truth(flash_attention)},
               {"torch.backends.cuda.math_sdp_enabled()", spell_truth(math_attention)}};
  all.emplace_back("torch._C._len_torch_function_stack()",
                   std::to_string(function_modes + (default_device_type < 0 ? 0 : 1)));
  all.emplace_back("torch._C._is_torch_function_enabled()",
                   spell_truth(overrides == Overrides::All));
  all.emplace_back("(torch._C._autograd._top_saved_tensors_default_hooks(False) is not None)",
                   spell_truth(under_checkpoint));
  all.emplace_back("firesteel._selective.selection()", std::to_string(selection));
  if (cuda_device < 0) return all;
  all.emplace_back("(torch.cuda.current_device() if torch.cuda.is_initialized() else 0)",
                   std::to_string(cuda_device));
  for (size_t bit = 0; bit < cuda::flags().size(); ++bit)
    all.emplace_back(cuda::flags()[bit].spelling, spell_truth((cuda_flags >> bit & 1) != 0));
  return all;
}

bool Modes::has_autocast() const {
  return !c10::DispatchKeySet(c10::DispatchKeySet::RAW, excluded_keys)
              .isSupersetOf(c10::autocast_dispatch_keyset);
}

Overrides exchange_overrides(Overrides overrides) {
  using Stack = at::impl::PythonTorchFunctionTLS;
  const auto before = Overrides(Stack::get_disabled_state());
  Stack::set_disabled_state(at::impl::TorchFunctionDisabledState(overrides));
  return before;
}

void set_grad_mode(bool enabled) { c10::GradMode::set_enabled(enabled); }

Modes Modes::current() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  const at::Context& context = at::globalContext();
  Modes modes = {.included_keys = keys.included_.raw_repr(),
                 .excluded_keys = (keys.excluded_ - kKeysOfNames).raw_repr(),
                 .default_dtype = static_cast<int8_t>(c10::get_default_dtype_as_scalartype()),
                 .grad = c10::GradMode::is_enabled(),
                 .mkldnn = context.userEnabledMkldnn(),
                 .flash_attention = context.userEnabledFlashSDP(),
                 .math_attention = context.userEnabledMathSDP(),
                 .deterministic = context.deterministicAlgorithms(),
                 .detects_anomalies = torch::autograd::AnomalyMode::is_enabled(),
                 .warns_always = c10::WarningUtils::get_warnAlways(),
                 .flushes_denormals = flushes_denormals_now()};
  modes.fills_memory = modes.deterministic && context.deterministicFillUninitializedMemory();
  if (cuda::Platform::current() != nullptr) {
    modes.cuda_device = current_cuda_device();
    modes.cuda_flags = cuda::flag_bits();
  }
  modes.function_modes = static_cast<int16_t>(at::impl::PythonTorchFunctionTLS::stack_len());
  modes.overrides = Overrides(at::impl::PythonTorchFunctionTLS::get_disabled_state());
  if (const auto device =
          modes.function_modes > 0 ? device_of_only_function_mode() : std::nullopt) {
    modes.function_modes = 0;
    modes.default_device_type = static_cast<int8_t>(device->type());
    modes.default_device_index = device->index();
  }
  const auto hooks = at::SavedTensorDefaultHooks::get_hooks();
  modes.under_checkpoint = hooks && is_hook_of_checkpoint(hooks->second.ptr(getPyInterpreter()));
  if (modes.under_checkpoint && keys.included_.has(c10::DispatchKey::Python))
    modes.selection = static_cast<int16_t>(
        PyLong_AsLong(construct("firesteel._selective:selection"_object).get()));
  modes.intercepted_by =
      intercepting_mode(modes.selection < 0 ? keys.included_ : keys.included_ - c10::python_ks,
                        hooks && !modes.under_checkpoint);
  if (modes.has_autocast()) {
    modes.cpu_autocast_dtype = static_cast<int8_t>(at::autocast::get_autocast_dtype(c10::kCPU));
    modes.cuda_autocast_dtype = static_cast<int8_t>(at::autocast::get_autocast_dtype(c10::kCUDA));
  }
  return modes;
}

}  // namespace firesteel
