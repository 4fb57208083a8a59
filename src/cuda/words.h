// The parameters of a launch: eight bytes each, as `Word` in prelude.cuh.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace firesteel::cuda {

using Word = uint64_t;

// What `job_of_block` reads.
class JobList {
 public:
  // Whether one more job of so many words would fit a launch.
  [[nodiscard]] bool has_room(size_t words) const;
  void add(unsigned kind, int64_t blocks, const std::vector<Word>& words);

  [[nodiscard]] size_t size() const { return jobs_.size(); }
  [[nodiscard]] unsigned blocks() const { return blocks_; }
  // Of a job's own words, among all.
  [[nodiscard]] size_t start_of(size_t job) const { return 1 + jobs_.size() + jobs_[job].start; }
  [[nodiscard]] std::vector<Word> words() const;

 private:
  struct Job {
    unsigned kind, first_block;
    size_t start;
  };
  std::vector<Job> jobs_;
  std::vector<Word> words_;
  unsigned blocks_ = 0;
};

// What `split` reads for a dimension of that size, where positions have 32 bits.
Word narrow_divisor(int64_t size);

}  // namespace firesteel::cuda
