#include "bridge/autograd_calls.h"

#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/function.h>

#include "bridge/native_function.h"
#include "ops/autograd_ops.h"

namespace firesteel {
namespace {

Ref gradients(PyObject* /*self*/, std::span<PyObject* const> arguments) {
  const bool create_graph = arguments[4] == Py_True;
  torch::jit::Stack stack = {tensors_in(arguments[0]), tensors_in(arguments[1]),
                             tensors_in(arguments[2]), arguments[3] == Py_True, create_graph};
  {
    const c10::AutoGradMode grad_mode(create_graph);
    const pybind11::gil_scoped_release unlocked;
    gradients_op().callBoxed(stack);
  }
  return tuple_of_tensors(stack[0].toTensorVector());
}

Ref leaf(PyObject* /*self*/, std::span<PyObject* const> arguments) {
  // Its views would have to require grad too.
  TORCH_CHECK(THPVariable_Unpack(arguments[0]).use_count() == 1, "another tensor knows of it");
  torch::jit::Stack stack = {THPVariable_Unpack(arguments[0])};
  leaf_op().callBoxed(stack);
  return checked(THPVariable_Wrap(stack[0].toTensor()));
}

bool is_plain_leaf(PyObject* object) {
  namespace impl = torch::autograd::impl;
  const at::Tensor& tensor = THPVariable_Unpack(object);
  if (!tensor.is_leaf() || !impl::hooks(tensor).empty() || impl::post_acc_grad_hooks(tensor) ||
      tensor.grad_dtype() != tensor.scalar_type())
    return false;
  // DistributedDataParallel keeps this node alive, for the sake of its hooks.
  const auto accumulator = impl::try_get_grad_accumulator(tensor);
  return !accumulator || (accumulator->pre_hooks().empty() && accumulator->post_hooks().empty());
}

Ref are_plain_leaves(PyObject* /*self*/, std::span<PyObject* const> arguments) {
  return Ref::borrow(std::ranges::all_of(arguments, is_plain_leaf) ? Py_True : Py_False);
}

}  // namespace

PyObject* gradients_function() { return kept_native_function<"gradients", gradients>(); }
PyObject* leaf_function() { return kept_native_function<"leaf", leaf>(); }
PyObject* are_plain_leaves_function() {
  return kept_native_function<"are_leaves_without_hooks", are_plain_leaves>();
}

BackwardOnThisThread::BackwardOnThisThread()
    : had_threads_(c10::AutogradState::get_tls_state().get_multithreading_enabled()) {
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

BackwardOnThisThread::~BackwardOnThisThread() {
  c10::AutogradState::get_tls_state().set_multithreading_enabled(had_threads_);
}

}  // namespace firesteel
