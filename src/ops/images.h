// What convolution and pooling share.
#pragma once

#include "ops/forms.h"

namespace firesteel {

bool is_transposed_convolution(const Node& node);

// An argument with a number for each of the image's axes. Empty where it has none, as for a padding
// that is not the same on both sides.
c10::DimVector per_axis(const Graph& graph, const Node& node, std::string_view name, int64_t axes);

// The form of a convolution, or of a pooling in two dimensions. For a node that gives gradients,
// that of its forward op.
std::optional<ConvolutionForm> window_geometry(const Graph& graph, const Node& node);

// For layout rules: whether torch takes the tensor to be in the usual order, and gives its results
// so. On other devices than the CPU that is a library's choice.
bool has_channels_first(const Layout& layout);

// The layout rule of both.
bool one_result_for_each_window(const Graph& graph, const Node& node, Layout& result);

// The layout that ATen gives the gradient of an operand. It has the memory format that the op chose
// for its result.
Layout image_gradient_layout(const Graph& graph, const Node& node, size_t position);

}  // namespace firesteel
