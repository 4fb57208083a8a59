// Kernels that Python has registered with the dispatcher, through torch.library.
#pragma once

#include <string_view>

namespace firesteel {

// For a name such as "library::op", with or without an overload.
bool has_python_kernel(std::string_view op);

// Whether one has taken the place of a kernel that our own would bypass.
bool replaces_builtin_kernel();

}  // namespace firesteel
