// What products, attention and convolution share.
#pragma once

#include "runtime/workspace.h"

namespace firesteel {

// On this thread alone.
void multiply_here(const kernels::Product& product);

// On torch's threads, where that pays.
void multiply(const kernels::Product& product);

kernels::Epilogue epilogue_of(const EpilogueForm& form, const Workspace& workspace);

// For the part of the result that starts at `column` of the row at `offset`.
kernels::Epilogue shifted(kernels::Epilogue epilogue, int64_t offset, int64_t column);

// Points the product at a packed copy if its right operand is frozen, and returns the copy's owner.
at::Tensor use_packed(kernels::Product& product, ValueId right, const Workspace& workspace);

}  // namespace firesteel
