#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace firesteel {

// Sees the ops that this thread dispatches while it lives, whole and before any other handler.
class DispatcherHook {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void before(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) = 0;
    virtual void after(c10::ArrayRef<c10::IValue> results, bool warned) = 0;
    // For an op that autocast would take first. If true, the listener sees what autocast
    // dispatches in its place, and then `after_autocast`.
    virtual bool before_autocast(const c10::OperatorHandle& op,
                                 c10::ArrayRef<c10::IValue> arguments) = 0;
    virtual void after_autocast() = 0;
    // If true, the listener sees the ops that this composite one dispatches, and not itself.
    virtual bool sees_through(const c10::OperatorHandle& op) = 0;
  };

  explicit DispatcherHook(Listener& listener);
  ~DispatcherHook();
  DispatcherHook(const DispatcherHook&) = delete;
  DispatcherHook& operator=(const DispatcherHook&) = delete;

 private:
  bool had_key_;
  Listener* previous_;
};

}  // namespace firesteel
