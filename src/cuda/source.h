// The whole text of a kernel, for one loop or for several that share a launch.
#pragma once

#include "cuda/body.h"

namespace firesteel::cuda {

inline constexpr const char* kKernelName = "firesteel_kernel";

// What comes before every text.
const std::string& prelude();

// The function that is launched, with a parameter `p` of so many words.
std::string entry_point(size_t words, unsigned threads, const std::string& statements);

struct Source {
  std::string text;
  Extent grid, block;
  std::vector<Word> words;
  std::vector<Blank> blanks;
};

Source source_for(Body body, const Schedule& schedule);

// Gathers loops that have neither teams nor sums. Equal bodies are compiled once.
class BatchSource {
 public:
  // False, with nothing added, if the launch has no room for it.
  bool add(const Body& body, const Schedule& schedule);
  [[nodiscard]] Source finish() const;

 private:
  std::vector<std::string> texts_;
  JobList jobs_;
  std::vector<std::vector<Blank>> blanks_;  // By job.
};

}  // namespace firesteel::cuda
