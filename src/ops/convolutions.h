#pragma once

#include "ops/forms.h"

namespace firesteel {

// Whether the layout is that of a batch of images, dense, with the channels of a pixel adjacent.
bool is_channels_last(const Layout& layout);
Layout channels_last(Layout layout);

// The layout that ATen gives the gradient of an operand of a convolution or a pooling. It has the
// memory format that the op chose for its result.
Layout image_gradient_layout(const Graph& graph, const Node& node, size_t position);

// Whether our kernels would compute the node, if the layouts of its images suited them.
bool is_own_convolution(const Graph& graph, const Node& node);

}  // namespace firesteel
