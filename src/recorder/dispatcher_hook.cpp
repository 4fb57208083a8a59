#include "recorder/dispatcher_hook.h"

#include <c10/util/ScopeExit.h>
#include <torch/library.h>

namespace firesteel {
namespace {

// The highest key that torch leaves to others.
constexpr c10::DispatchKey kKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

thread_local DispatcherHook::Listener* current_listener = nullptr;

class WarningWatch : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override {
    warned = true;
    next_->process(warning);
  }
  bool warned = false;

 private:
  c10::WarningHandler* next_ = c10::WarningUtils::get_warning_handler();
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

void on_dispatch(const c10::OperatorHandle& op, c10::DispatchKeySet with,
                 torch::jit::Stack* stack) {
  DispatcherHook::Listener* listener = current_listener;
  // A transform of torch.func dispatches other ops in this one's place, and at last plain ones.
  constexpr c10::DispatchKeySet kOfTransforms({c10::DispatchKey::FuncTorchDynamicLayerFrontMode,
                                               c10::DispatchKey::FuncTorchDynamicLayerBackMode,
                                               c10::DispatchKey::FuncTorchGradWrapper});
  const c10::DispatchKeySet below =
      with & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey);
  if (listener != nullptr &&
      (with | c10::impl::tls_local_dispatch_key_set().included_).has_any(kOfTransforms))
    return op.redispatchBoxed(below, stack);
  // The set has no key that the op falls through.
  if (listener != nullptr && with.has_any(c10::autocast_dispatch_keyset) &&
      listener->before_autocast(op, torch::jit::last(*stack, op.schema().arguments().size()))) {
    const auto done = c10::make_scope_exit([&] { listener->after_autocast(); });
    return op.redispatchBoxed(below, stack);
  }
  if (listener != nullptr && listener->sees_through(op)) return op.redispatchBoxed(below, stack);
  // The key is taken out, not excluded, so that the op runs in exactly eager's state.
  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  keys.included_ = keys.included_.remove(kKey);
  const c10::impl::ForceDispatchKeyGuard without_key(keys);
  if (listener == nullptr) return op.callBoxed(stack);
  listener->before(op, torch::jit::last(*stack, op.schema().arguments().size()));
  WarningWatch watch;
  op.callBoxed(stack);
  listener->after(torch::jit::last(*stack, op.schema().returns().size()), watch.warned);
}

// Registering touches every op, so it waits for the first recording.
c10::DispatchKey registered_key() {
  static const torch::Library* const library = [] {
    auto* made = new torch::Library(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__);
    made->fallback(torch::CppFunction::makeFromBoxedFunction<&on_dispatch>());
    return made;
  }();
  static_cast<void>(library);
  return kKey;
}

}  // namespace

// torch's own guard would also undo what the call does to other keys, as in entering a transform.
DispatcherHook::DispatcherHook(Listener& listener)
    : had_key_(c10::impl::tls_is_dispatch_key_included(registered_key())),
      previous_(std::exchange(current_listener, &listener)) {
  c10::impl::tls_set_dispatch_key_included(kKey, true);
}

DispatcherHook::~DispatcherHook() {
  c10::impl::tls_set_dispatch_key_included(kKey, had_key_);
  current_listener = previous_;
}

}  // namespace firesteel
