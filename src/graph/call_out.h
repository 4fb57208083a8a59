// Work that a graph leaves to code outside the compiler.
#pragma once

#include "graph/graph.h"

namespace firesteel {

// The last argument of the ops `firesteel::collective` and `firesteel::outlined`.
class CallOut : public torch::CustomClassHolder {
 public:
  virtual std::vector<at::Tensor> run(at::TensorList tensors) = 0;
  [[nodiscard]] virtual std::string name() const = 0;

  // Null for any other op.
  static CallOut* of(const Node& node) {
    const bool has_one = !node.arguments.empty() && node.arguments.back().constant.isCapsule();
    return has_one ? static_cast<CallOut*>(node.arguments.back().constant.toCapsule().get())
                   : nullptr;
  }
};

// Some consecutive nodes of a graph.
struct Excerpt {
  std::shared_ptr<const Graph> graph;
  std::vector<int32_t> nodes;
  std::vector<ValueId> inputs, outputs;
  std::vector<ValueId> written;  // Those of the inputs.
  const char* phase = nullptr;   // "inference", "forward" or "backward".
};

// Another compiler, which takes the place of our kernels.
class Backend {
 public:
  virtual ~Backend() = default;
  [[nodiscard]] virtual c10::intrusive_ptr<CallOut> adopt(Excerpt excerpt) const = 0;
};

}  // namespace firesteel
