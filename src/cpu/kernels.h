// For each kind of form: whether a kernel of ours can take it and would be quick, and that kernel.
#pragma once

#include "plan/target.h"

namespace firesteel::cpu {

bool has_kernel(const Graph& graph, const Node& node, const LoopForm& form);
bool has_kernel(const Graph& graph, const ProductForm& form);
bool has_kernel(const AttentionForm& form);
bool has_kernel(const Graph& graph, const ConvolutionForm& form);
bool has_kernel(const Graph& graph, const RowsForm& form);
bool has_kernel(const Graph& graph, const ResampleForm& form);

std::unique_ptr<const Kernel> kernel_for(const Graph& graph, Group group);
std::unique_ptr<const Kernel> kernel_for(const Graph& graph, ProductForm form);
std::unique_ptr<const Kernel> kernel_for(const Graph& graph, AttentionForm form);
std::unique_ptr<const Kernel> kernel_for(const Graph& graph, ConvolutionForm form);
std::unique_ptr<const Kernel> kernel_for(const Graph& graph, RowsForm form);
std::unique_ptr<const Kernel> kernel_for(const Graph& graph, const ResampleForm& form);
// For a form with scales.
bool has_four_bit_kernel(const Graph& graph, const ProductForm& form);
std::unique_ptr<const Kernel> four_bit_kernel_for(const Graph& graph, ProductForm form);
// For a form that says which keys are seen.
std::unique_ptr<const Kernel> flex_kernel_for(const Graph& graph, AttentionForm form);

// Whether there would be one if the images had their channels last.
bool has_kernel_once_reordered(const Graph& graph, const ConvolutionForm& form);

// Depthwise convolution or pooling: each channel looks only at its own windows.
bool is_by_channel(const Graph& graph, const ConvolutionForm& form);

}  // namespace firesteel::cpu
