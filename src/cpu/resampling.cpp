// Images with their channels last, at another size: first whole rows are blended, then pixels.
#include <numeric>

#include "cpu/buffer.h"
#include "cpu/epilogue.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"

namespace firesteel::cpu {
namespace {

struct Axis {
  Axis(std::vector<ResampleForm::Term> terms, int64_t count) : starts(count + 1) {
    std::ranges::stable_sort(terms, {}, &ResampleForm::Term::to);
    for (const ResampleForm::Term& term : terms) {
      shares.push_back({term.from, term.weight});
      ++starts[term.to + 1];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
  }
  std::vector<simd::Share> shares;
  std::vector<int64_t> starts;
};

class Resampler final : public Kernel {
 public:
  Resampler(const Graph& graph, const ResampleForm& form)
      : input_(form.input),
        output_(form.output),
        from_(graph.layout(input_).sizes),
        to_(graph.layout(output_).sizes),
        rows_(form.terms[0], to_[2]),
        columns_(form.terms[1], to_[3]) {}

  void run(Workspace& workspace) const override {
    auto* out = static_cast<float*>(workspace.write(output_));
    const float* input = floats_of(workspace, input_);
    const int64_t channels = from_[1], line = from_[3] * channels, lines = to_[0] * to_[2];
    const auto blend = simd::active().blend;
    share_out(lines, lines * (line + to_[3] * channels) * 2, [&](int64_t begin, int64_t end) {
      const Buffer row = Buffer::of_floats(line);
      for (int64_t index = begin; index < end; ++index) {
        blend({input + index / to_[2] * from_[2] * line, row.floats(), rows_.shares.data(),
               &rows_.starts[index % to_[2]], 1, line});
        blend({row.floats(), out + index * to_[3] * channels, columns_.shares.data(),
               columns_.starts.data(), to_[3], channels});
      }
    });
  }

  [[nodiscard]] std::string describe() const override { return c10::str("-> %", output_); }

 private:
  ValueId input_, output_;
  c10::DimVector from_, to_;
  Axis rows_, columns_;
};

}  // namespace

bool has_kernel(const Graph& graph, const ResampleForm& form) {
  const Layout &input = graph.layout(form.input), &output = graph.layout(form.output);
  return input.is_channels_last() && output.is_channels_last() && input.sizes[1] >= kFewestChannels;
}

std::unique_ptr<const Kernel> kernel_for(const Graph& graph, const ResampleForm& form) {
  return std::make_unique<Resampler>(graph, form);
}

}  // namespace firesteel::cpu
