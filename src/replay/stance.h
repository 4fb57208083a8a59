// What `torch.compiler.set_stance` has asked for.
#pragma once

#include <cstdint>

namespace firesteel {

enum class Stance : uint8_t { Default, ForceEager, EagerOnRecompile, FailOnRecompile };

Stance current_stance();

}  // namespace firesteel
