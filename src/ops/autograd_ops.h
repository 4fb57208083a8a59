// The ops by which a graph holds what a program asks of autograd.
#pragma once

#include "graph/call_out.h"

namespace firesteel {

// (outputs, seeds, inputs, retain_graph, create_graph) -> a new dense tensor for each input that
// gets a gradient. A plan never runs it: `expand_gradients` puts the backward graph in its place.
c10::OperatorHandle gradients_op();

// A tensor without history -> a leaf on its memory that requires grad.
c10::OperatorHandle leaf_op();

// (result, inputs, saved, derivative) -> the result, with a history that leads to the inputs. Where
// the result is among the saved tensors, it stands for the one with history.
c10::OperatorHandle with_derivative_op();

// The backward of a custom autograd function that has one result. `run` calls it as Python, on the
// gradient and the saved tensors, and gives a tensor with each input's sizes and dtype. For None
// that is torch's zero tensor.
class CustomDerivative : public CallOut {
 public:
  // As `run`, but with whatever the function gave, and undefined for None.
  virtual std::vector<at::Tensor> gradients(at::TensorList tensors) = 0;
  // Whether the Python would do what `graph` does, if it ran now.
  [[nodiscard]] virtual bool holds() const = 0;

  // Null for a node of another op.
  static const CustomDerivative* of(const Node& node) {
    return node.op == with_derivative_op() ? static_cast<CustomDerivative*>(CallOut::of(node))
                                           : nullptr;
  }

  Graph graph;                  // It has an output for each input of the function.
  std::vector<size_t> sources;  // For each input of the graph, which of `run`'s tensors it is.
};

}  // namespace firesteel
