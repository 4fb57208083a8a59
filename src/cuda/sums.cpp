#include "cuda/sums.h"

#include <bit>

#include "cuda/source.h"
#include "cuda/tuning.h"

namespace firesteel::cuda {
namespace {

// As in sums.cuh.
enum : uint8_t { kShares, kResult };
constexpr c10::ScalarType kTypes[] = {c10::kFloat, c10::kHalf, c10::kBFloat16, c10::kDouble};

// The results that a block has, where their shares are adjacent.
constexpr int64_t kMostAcross = 16;

}  // namespace

Module& module_for_sums(Platform& platform, c10::Device device) {
  static const std::string& text = *new std::string(
#include "cuda/sums.cuh.inc"
      +entry_point(kMostWords, kBlockThreads, "  finish(job_of_block(p.at));\n"));
  return platform.module_for(text, device);
}

SumJob::SumJob(const Loop::Output& output, const Schedule::Sum& sum)
    : result(output.value), byte_offset(sum.byte_offset) {
  std::vector<Word> kept, summed;
  Word results = 1, terms = 1;
  for (const auto& [size, stride, result_stride] : sum.shares) {
    (result_stride == 0 ? terms : results) *= size;
    std::vector<Word>& dims = result_stride == 0 ? summed : kept;
    dims.insert(dims.end(), {static_cast<Word>(size), static_cast<Word>(stride)});
    if (result_stride != 0) dims.push_back(result_stride);
  }
  const Word for_all_threads = kBlockThreads / std::min<Word>(std::bit_ceil(terms), kBlockThreads);
  const Word adjacent = sum.shares[0].result_stride != 0 ? kMostAcross : 1;
  const Word across = std::min(std::bit_ceil(results), std::max(for_all_threads, adjacent));
  blocks = static_cast<int64_t>((results + across - 1) / across);
  const auto type = static_cast<Word>(std::ranges::find(kTypes, output.dtype) - std::begin(kTypes));
  words = {0,
           0,
           std::bit_cast<Word>(output.sum_factor.value_or(1)),
           type,
           results,
           terms,
           across,
           kept.size() / 3,
           summed.size() / 2};
  words.insert(words.end(), kept.begin(), kept.end());
  words.insert(words.end(), summed.begin(), summed.end());
}

void PendingSums::add(const SumJob& job, const at::Tensor& shares, void* result) {
  if (!jobs_.has_room(job.words.size())) finish();
  std::vector<Word> words = job.words;
  words[kShares] = reinterpret_cast<Word>(shares.const_data_ptr()) + job.byte_offset;
  words[kResult] = reinterpret_cast<Word>(result);
  jobs_.add(0, job.blocks, words);
  shares_.push_back(shares);
}

void PendingSums::finish() {
  if (jobs_.size() == 0) return;
  std::vector<Word> words = jobs_.words();
  words.resize(kMostWords);
  Stream(driver_, device_)
      .launch(module_.function(), {jobs_.blocks()}, {kBlockThreads}, words.data());
  jobs_ = {};
  shares_.clear();
}

}  // namespace firesteel::cuda
