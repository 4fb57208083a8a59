// What a guard on tensors or modes asks, for reports.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace firesteel {

// Pairs of a question in Python's spelling and its answer.
using Facts = std::vector<std::pair<std::string, std::string>>;

inline std::string spell_truth(bool truth) { return truth ? "True" : "False"; }
std::string spell_dtype(int8_t dtype);

}  // namespace firesteel
