#include "cuda/source.h"

#include <bit>

#include "cuda/tuning.h"

namespace firesteel::cuda {
namespace {

std::string function_of(size_t kind, const std::string& statements) {
  return "INLINE void loop" + std::to_string(kind) + "(const Word* a, unsigned block) {\n" +
         statements + "}\n";
}

}  // namespace

const std::string& prelude() {
  static const std::string& text = *new std::string(
#include "cuda/prelude.cuh.inc"
  );
  return text;
}

std::string entry_point(size_t words, unsigned threads, const std::string& statements) {
  return "struct Parameters { Word at[" + std::to_string(words) + "]; };\n" +
         "extern \"C\" __global__ void __launch_bounds__(" + std::to_string(threads) + ", 1) " +
         kKernelName + "(const __grid_constant__ Parameters p) {\n" + statements + "}\n";
}

Source source_for(Body body, const Schedule& schedule) {
  const bool is_large = schedule.block.x * schedule.block.y > kBlockThreads;
  return {function_of(0, body.text) + entry_point(body.words.size(),
                                                  is_large ? kLargestTeam : kBlockThreads,
                                                  "  loop0(p.at, blockIdx.x);\n"),
          schedule.grid, schedule.block, std::move(body.words), std::move(body.blanks)};
}

bool BatchSource::add(const Body& body, const Schedule& schedule) {
  if (!jobs_.has_room(body.words.size())) return false;
  const auto kind = static_cast<size_t>(std::ranges::find(texts_, body.text) - texts_.begin());
  if (kind == texts_.size()) texts_.push_back(body.text);
  jobs_.add(kind, schedule.grid.x, body.words);
  blanks_.push_back(body.blanks);
  return true;
}

Source BatchSource::finish() const {
  Source source = {.grid = {jobs_.blocks()}, .block = {kBlockThreads}, .words = jobs_.words()};
  // Few sizes of parameter make few texts.
  source.words.resize(std::min<size_t>(std::bit_ceil(source.words.size()), kMostWords));
  for (size_t job = 0; job < blanks_.size(); ++job) {
    for (const Blank& blank : blanks_[job])
      source.blanks.emplace_back(blank).word += jobs_.start_of(job);
  }
  std::string statements = "  const Job job = job_of_block(p.at);\n";
  for (size_t kind = 0; kind < texts_.size(); ++kind) {
    const std::string number = std::to_string(kind);
    source.text += function_of(kind, texts_[kind]);
    statements += c10::str("  if (job.kind == ", number, ") return loop", number,
                           "(job.words, job.block);\n");
  }
  source.text += entry_point(source.words.size(), kBlockThreads, statements);
  return source;
}

}  // namespace firesteel::cuda
