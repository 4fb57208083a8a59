#include "cuda/words.h"

#include <bit>

#include "cuda/tuning.h"

namespace firesteel::cuda {

bool JobList::has_room(size_t words) const {
  return 2 + jobs_.size() + words_.size() + words <= kMostWords;
}

void JobList::add(unsigned kind, int64_t blocks, const std::vector<Word>& words) {
  jobs_.push_back({kind, blocks_, words_.size()});
  words_.insert(words_.end(), words.begin(), words.end());
  blocks_ += static_cast<unsigned>(blocks);
}

std::vector<Word> JobList::words() const {
  std::vector<Word> all = {jobs_.size()};
  for (size_t i = 0; i < jobs_.size(); ++i)
    all.push_back(Word{start_of(i)} << 48U | Word{jobs_[i].kind} << 32U | jobs_[i].first_block);
  all.insert(all.end(), words_.begin(), words_.end());
  return all;
}

// Granlund and Montgomery's division by a constant, for dividends below 2^31.
Word narrow_divisor(int64_t size) {
  const auto divisor = static_cast<Word>(size);
  return (((std::bit_ceil(divisor) - divisor) << 32U) / divisor + 1) << 32U | divisor;
}

}  // namespace firesteel::cuda
