// All that differs in C++ between the supported versions of torch.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/headeronly/version.h>

#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 11
#error "firesteel needs torch 2.11 or later"
#endif

namespace firesteel {

// A backward used to run without the key of named tensors, which no graph has.
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 13
inline constexpr c10::DispatchKeySet kKeysOfNames(c10::DispatchKey::Named);
#else
inline constexpr c10::DispatchKeySet kKeysOfNames;
#endif

// Autograd came to hold its nodes by intrusive pointers, in place of shared ones.
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 13
class AutogradNode : public torch::autograd::Node {
 public:
  using Node::Node;
};

template <typename T, typename... Arguments>
std::shared_ptr<T> make_autograd_node(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), torch::autograd::deleteNode};
}
#else
class AutogradNode : public torch::autograd::Node {
 public:
  using Node::Node;
  // A weak pointer may keep the node itself for longer.
  void release_resources() override {
    release_variables();
    Node::release_resources();
  }
};

template <typename T, typename... Arguments>
c10::intrusive_ptr<T> make_autograd_node(Arguments&&... arguments) {
  return c10::make_intrusive<T>(std::forward<Arguments>(arguments)...);
}
#endif

}  // namespace firesteel
