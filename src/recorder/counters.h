// Numbers that are kept in tensors, and that checks read ahead of the graph that advances them.
#pragma once

#include <optional>

#include "python/ref.h"

namespace firesteel {

struct Graph;
struct Node;

bool can_be_counter(PyObject* tensor);

// The integer that the node adds to the value in place, if that is all that it does.
std::optional<int64_t> increment_by(const Graph& graph, const Node& node, int32_t value);

// The function (tensor, increment) -> what `tensor.item()` gives after `tensor += increment`.
PyObject* item_reader();

}  // namespace firesteel
