// A back end that follows torch.compile's contract. python/firesteel/_backends.py speaks to it.
#pragma once

#include <memory>

#include "python/ref.h"

namespace firesteel {

class Backend;

std::shared_ptr<const Backend> make_backend(Ref compiler);

}  // namespace firesteel
