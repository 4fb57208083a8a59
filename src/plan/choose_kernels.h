#pragma once

#include <variant>
#include <vector>

#include "plan/target.h"

namespace firesteel {

struct ByDispatcher {};
// A view that only our kernels read. It is an offset and strides, and nothing runs.
struct FreeView {};
// A tensor with no contents yet. Its memory is planned like that of a kernel's result.
struct Blank {};
// A neighbour's kernel does its work.
struct Absorbed {};
struct ByKernel {
  const Target* target;
  Form form;
  c10::SmallVector<int32_t, 2> nodes;  // The form's own, and then those that it has absorbed.
};

struct KernelChoice {
  std::vector<std::variant<ByDispatcher, FreeView, Blank, Absorbed, ByKernel>> by_node;
  std::vector<ValueId> base;       // By value: what it is a view of, or the value itself.
  std::vector<bool> needs_tensor;  // By value: the dispatcher or the caller gets it.
};

// Decides what runs each node, and from that which values have to be tensor objects.
KernelChoice choose_kernels(const Graph& graph);

// Leaves every node to the dispatcher, so that they run as in eager and in their order.
KernelChoice dispatch_all(const Graph& graph);

}  // namespace firesteel
