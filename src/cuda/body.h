// CUDA C for one loop. Sizes, strides and numbers are parameters, so the layers of a model and the
// lengths of its input mostly have the same text.
#pragma once

#include "cuda/schedule.h"
#include "cuda/words.h"

namespace firesteel::cuda {

// A word that only a run can fill in.
struct Blank {
  enum class Kind : uint8_t { Read, Written, Shares, Single, Double };
  Kind kind;
  size_t word;
  ValueId value = kNoValue;
  int64_t bytes = 0;  // The alignment that a tensor must have, or an offset into the shares.
};

// The statements of a function of `const Word* a` and `unsigned block`.
struct Body {
  std::string text;
  std::vector<Word> words;
  std::vector<Blank> blanks;
};

Body write_body(const Loop& loop, const Schedule& schedule);

}  // namespace firesteel::cuda
