#pragma once

#include "python/ref.h"

namespace firesteel {

// The functions with which the package tells the CUDA target where its libraries are.
void add_cuda_setup(PyObject* module);

}  // namespace firesteel
