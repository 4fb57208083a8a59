// Rows of a table, picked or added to.
#include <cstring>

#include "cpu/epilogue.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"
#include "graph/boxing.h"

namespace firesteel::cpu {
namespace {

class RowsKernel final : public Kernel {
 public:
  RowsKernel(const Graph& graph, RowsForm form)
      : form_(std::move(form)),
        count_(graph.layout(form_.numbers).numel()),
        row_bytes_(form_.width * graph.layout(form_.out).item_bytes()) {}

  void run(Workspace& workspace) const override {
    auto* out = static_cast<char*>(workspace.write(form_.out));
    const std::span numbers(static_cast<const int64_t*>(workspace.read(form_.numbers)), count_);
    const int64_t lowest = form_.counts_from_end ? -form_.rows : 0;
    if (std::ranges::any_of(numbers, [&](int64_t n) { return n < lowest || n >= form_.rows; }))
      return run_own_op(workspace);
    const auto* table =
        form_.table == kNoValue ? nullptr : static_cast<const char*>(workspace.read(form_.table));
    if (form_.added != kNoValue) return add(table, numbers, floats_of(workspace, form_.added), out);
    share_out(count_, count_ * (form_.width + kCacheLineFloats), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        __builtin_prefetch(table + row_of(numbers[std::min(i + kRowsAhead, end - 1)]) * row_bytes_);
        std::memcpy(out + i * row_bytes_, table + row_of(numbers[i]) * row_bytes_, row_bytes_);
      }
    });
  }

  [[nodiscard]] std::string describe() const override {
    return c10::str(form_.added == kNoValue ? "picked" : "added", " -> %", form_.out);
  }

 private:
  [[nodiscard]] int64_t row_of(int64_t number) const {
    return number < 0 ? number + form_.rows : number;
  }

  // Each thread has its own rows of the table, so the sums are in the order of the numbers.
  void add(const char* table, std::span<const int64_t> numbers, const float* added,
           char* out) const {
    const simd::TileFunction add_row = simd::active().routine(simd::Routine::Add, 0);
    share_out(form_.rows, (form_.rows + count_) * form_.width, [&](int64_t begin, int64_t end) {
      if (table == nullptr) {
        std::memset(out + begin * row_bytes_, 0, (end - begin) * row_bytes_);
      } else {
        std::memcpy(out + begin * row_bytes_, table + begin * row_bytes_,
                    (end - begin) * row_bytes_);
      }
      // Gathered first, because a branch on each number could not be foreseen.
      int64_t own[kTileFloats];
      for (int64_t first = 0; first < count_; first += kTileFloats) {
        int64_t found = 0;
        for (int64_t i = first; i < std::min(count_, first + kTileFloats); ++i) {
          const int64_t row = row_of(numbers[i]);
          own[found] = i;
          found += static_cast<int64_t>(row >= begin) & static_cast<int64_t>(row < end) &
                   static_cast<int64_t>(row != form_.skipped);
        }
        const auto tiles_of = [&](int64_t i) {
          return std::array<simd::Tile, 2>{
              {{reinterpret_cast<float*>(out + row_of(numbers[i]) * row_bytes_), 0},
               {const_cast<float*>(added) + i * form_.width, 0}}};
        };
        for (int64_t j = 0; j < found; ++j) {
          for (const simd::Tile& ahead : tiles_of(own[std::min(j + kRowsAhead, found - 1)])) {
            for (int64_t i = 0; i < std::min(form_.width, 4 * kCacheLineFloats);
                 i += kCacheLineFloats)
              __builtin_prefetch(ahead.data + i);
          }
          add_row(tiles_of(own[j]).data(), {0, {0, 1}}, 1, form_.width);
        }
      }
    });
  }

  // It raises, as a rule.
  void run_own_op(const Workspace& workspace) const {
    struct InPlace {
      [[nodiscard]] at::Tensor tensor(ValueId value) const {
        return tensor_at(of.read(value), of.plan().graph.layout(value));
      }
      [[nodiscard]] c10::Scalar number(ValueId value) const { return of.number(value); }
      const Workspace& of;
    } values = {workspace};
    dispatch(workspace.plan().graph, *form_.node, values,
             [&](size_t /*position*/, const at::Tensor& result) {
               values.tensor(form_.out).copy_(result);
             });
  }

  RowsForm form_;
  int64_t count_, row_bytes_;
};

}  // namespace

bool has_kernel(const Graph& graph, const RowsForm& form) {
  if (form.added != kNoValue && graph.layout(form.out).dtype != c10::kFloat) return false;
  return form.width >= kNarrowestRows || graph.layout(form.numbers).numel() <= kMostNarrowRows;
}

std::unique_ptr<const Kernel> kernel_for(const Graph& graph, RowsForm form) {
  return std::make_unique<RowsKernel>(graph, std::move(form));
}

}  // namespace firesteel::cpu
