// What convolution and pooling share.
#pragma once

#include "ops/forms.h"

namespace firesteel {

// The form of a convolution or a pooling in two dimensions. For a node that gives gradients, that
// of its forward op.
std::optional<ConvolutionForm> window_geometry(const Graph& graph, const Node& node);

// The layout that ATen gives the gradient of an operand. It has the memory format that the op chose
// for its result.
Layout image_gradient_layout(const Graph& graph, const Node& node, size_t position);

}  // namespace firesteel
