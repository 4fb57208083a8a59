// The ways to compute a ConvolutionForm.
#pragma once

#include "cpu/image.h"

namespace firesteel::cpu {

// direct_convolution.cpp
void convolve(const ConvolutionForm& form, const Result& result, const Workspace& workspace);
void input_gradient(const ConvolutionForm& form, const Result& result, const Workspace& workspace);
void weight_gradient(const ConvolutionForm& form, const Result& result, const Workspace& workspace);
// From [rows][outs], in which the weights of one output channel are a column.
void store_turned(const float* turned, float* weights, int64_t rows, int64_t outs);

// depthwise.cpp
void slide_windows(const ConvolutionForm& form, const Result& result, const Workspace& workspace);
void slide_backwards(const ConvolutionForm& form, const Result& result, const Workspace& workspace);
void correlate_windows(const ConvolutionForm& form, const Result& result,
                       const Workspace& workspace);

// winograd.cpp
bool winograd_pays(const Graph& graph, const ConvolutionForm& form);
// False if a sum was not finite. The result is then of no use.
bool by_winograd(const ConvolutionForm& form, const Result& result, const Workspace& workspace);

}  // namespace firesteel::cpu
