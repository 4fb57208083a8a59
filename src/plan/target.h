// All that the planner and the runtime know of a kind of device. A form says what is computed, and
// a target says how. A device without a target has each node dispatched, and still has compiled
// derivatives, dead code, common subexpressions and lifetimes.
#pragma once

#include <memory>
#include <string>
#include <variant>

#include "ops/op_info.h"
#include "plan/group.h"

namespace firesteel {

class Workspace;
struct Plan;

// One step's work, ready to run. Threads share it, and but for that of a RowsForm it raises only
// when memory runs out.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(Workspace& workspace) const = 0;
  // For a plan's dump, after the kind of its step.
  [[nodiscard]] virtual std::string describe() const = 0;
};

// Runs a plan's steps in place of the executor, so that a device can replay some of them as one.
class Conductor {
 public:
  virtual ~Conductor() = default;
  virtual void run(Workspace& workspace) const = 0;
};

// Accepted forms, and those of loops gathered into groups.
using Work =
    std::variant<Group, ProductForm, AttentionForm, ConvolutionForm, RowsForm, ResampleForm>;

class Target {
 public:
  virtual ~Target() = default;

  // Without any, it only opens ops.
  [[nodiscard]] virtual bool has_kernels(const Graph& /*graph*/) const { return true; }
  // Its work is queued on streams, so no run may rely on a tensor that another has computed.
  [[nodiscard]] virtual bool has_streams() const { return false; }

  // The dtypes in which it may take on the row's ops, by their form or by lowering them.
  [[nodiscard]] virtual c10::ArrayRef<c10::ScalarType> dtypes_for(const OpRow& row) const = 0;
  // Asked only for such dtypes. It is asked again for each neighbour that the form could absorb.
  [[nodiscard]] virtual bool accepts(const Graph& graph, const Node& node,
                                     const Form& form) const = 0;
  [[nodiscard]] virtual std::unique_ptr<const Kernel> build(const Graph& graph,
                                                            Work work) const = 0;

  // Whether the group can share a launch with others that touch none of its memory.
  [[nodiscard]] virtual bool can_batch(const Group& /*group*/) const { return false; }
  [[nodiscard]] virtual std::unique_ptr<const Kernel> build_batch(
      const Graph& /*graph*/, const std::vector<Group>& /*groups*/) const {
    return nullptr;
  }

  // May change the strides of its device's values, wherever nothing can see them.
  [[nodiscard]] virtual Graph choose_layouts(Graph graph) const { return graph; }
  // Before differentiation: restates a composite op of ATen's as the device's own kernel would, so
  // that its draws and what it saves are eager's. Without a rule it stays on torch's tape.
  [[nodiscard]] virtual Rewrite opening_of(std::string_view /*op*/) const { return nullptr; }
  // After it: restates ops as ones whose forms it accepts.
  [[nodiscard]] virtual Rewrite lowering_of(const OpRow& /*row*/) const { return nullptr; }

  // For a kernel's result, and for what only kernels see during one run of a plan.
  [[nodiscard]] virtual at::Tensor allocate(const Layout& layout) const;
  [[nodiscard]] virtual c10::DataPtr allocate_arena(c10::Device device, int64_t bytes) const;
  // If not, each of those values is a tensor too.
  [[nodiscard]] virtual bool wants_arena(const Graph& /*graph*/) const { return true; }

  // Both are for a finished plan. The first is mostly null; the second, for reports, mostly empty.
  [[nodiscard]] virtual std::unique_ptr<const Conductor> conductor_for(const Plan& /*plan*/) const {
    return nullptr;
  }
  [[nodiscard]] virtual std::string status_of(const Plan& /*plan*/) const { return {}; }
};

// Before anything is compiled. The target must outlive every plan.
void register_target(c10::DeviceType type, const Target* target);

// Null where there is none.
const Target* target_for(c10::Device device);
// That of the node's results.
const Target* target_for(const Graph& graph, const Node& node);

inline at::Tensor allocate(const Layout& layout) {
  return target_for(layout.device)->allocate(layout);
}

inline bool has_kernels(const Graph& graph, c10::Device device) {
  return target_for(device) != nullptr && target_for(device)->has_kernels(graph);
}

// Those of the graph's tensors, each once.
c10::SmallVector<const Target*, 2> targets_of(const Graph& graph);

// Those that have a target.
std::vector<c10::DeviceType> device_types_with_kernels();

}  // namespace firesteel
