#pragma once

namespace firesteel::cpu {

// Registers the CPU's target, once for the process.
void install();

}  // namespace firesteel::cpu
