// The parts of a plan that CUDA graphs can replay.
#pragma once

#include "plan/plan.h"

namespace firesteel::cuda {

// Consecutive steps. Some only tell autograd or make views, and the host does those at each run.
struct Stretch {
  struct Input {
    ValueId value;
    bool is_written = false, gets_new_version = false;
  };
  struct Output {
    ValueId value;
    bool is_lent;  // The program never gets it, so it may stay in the graph's memory.
  };

  c10::Device device;
  size_t begin = 0, end = 0;
  std::vector<size_t> before, captured, after;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
};

// Those that are worth a graph, in order.
std::vector<Stretch> find_stretches(const Plan& plan, const Target& target);

// Equal for stretches that do the same, in plans of one graph for different sizes.
std::string fingerprint_of(const Plan& plan, const Stretch& stretch);

}  // namespace firesteel::cuda
