// Attention with any formula for its scores. A block of queries meets only those blocks of keys of
// which one of them sees something, and their scores lie side by side in the cache.
#include <cmath>
#include <cstring>

#include "cpu/buffer.h"
#include "cpu/kernels.h"
#include "cpu/multiply.h"
#include "cpu/threads.h"
#include "cpu/tiled_loop.h"
#include "cpu/tuning.h"

namespace firesteel::cpu {
namespace {

// What the formula reads of a tensor, by sample, head, query and key.
struct Operand {
  ValueId value;
  int64_t item_bytes;
  c10::DimVector strides;
};

struct KeyRange {
  int64_t first, count;
};

class FlexAttention final : public Kernel {
 public:
  FlexAttention(const Graph& graph, AttentionForm form)
      : form_(std::move(form)), seen_(operand_of(graph, form_.seen)) {
    // The formula becomes a loop over a piece of one row, which is pointed at each piece in turn.
    Graph row;
    row.values = graph.values;
    scores_ = row.add_tensor(Layout::contiguous({kTileFloats}, c10::kFloat, c10::kCPU), -1);
    const ValueId result = row.add_tensor(row.layout(scores_), 0);
    row.nodes.push_back({.op = attend_op(), .results = {result}});
    LoopForm loop = {form_.scores, c10::kFloat, {kTileFloats}};
    loop.formula.add({Primitive::Select,
                      c10::kFloat,
                      {Term::of_value(graph, form_.seen), loop.formula.result(c10::kFloat),
                       constant_in(c10::kFloat, -INFINITY)}});
    for (Assignment& assignment : loop.formula.assignments) {
      for (Term& term : assignment.operands()) {
        if (term.kind == Term::Kind::Value && !graph.values[term.index].is_number) {
          Layout& layout = row.values[term.index].layout;
          layout.sizes = {kTileFloats};
          layout.strides = {operand_of(graph, term.index).strides[3]};
        }
        if (term.kind == Term::Kind::Incoming) term = Term::of_value(row, scores_);
      }
    }
    Group group = {c10::kCPU, c10::kFloat, loop.domain};
    group.add(row, 0, loop);
    group.prune();
    loop_ = tiled_loop_for(row, std::move(group));
    for (const TiledLoop::Stream& load : loop_.loads)
      loads_.push_back(load.value == scores_ ? Operand{scores_} : operand_of(graph, load.value));
  }

  [[nodiscard]] std::string describe() const override {
    return c10::str("with ", loop_.instructions.size(), " routines on its scores -> %",
                    form_.out.value);
  }

  void run(Workspace& workspace) const override {
    auto* out = static_cast<float*>(workspace.write(form_.out.value));
    const int64_t heads = form_.batch * form_.heads,
                  blocks = divide_up(form_.queries, kFlexQueries);
    const int64_t work = heads * form_.queries * form_.keys * (form_.depth + form_.value_depth) / 4;
    // From both ends in turn, because under a causal mask the late blocks have the most to do.
    share_out(heads * blocks, work, [&](int64_t begin, int64_t end) {
      const Buffer scores = Buffer::of_floats(kFlexQueries * form_.keys);
      with_tile_runner(loop_, workspace, [&](RunTile run_tile) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t turn = task % blocks, head = task / blocks;
          const int64_t block = turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2;
          attend({head / form_.heads, head % form_.heads, block * kFlexQueries}, scores.floats(),
                 out, workspace, run_tile);
        }
      });
    });
  }

 private:
  struct Position {
    int64_t sample, head, query;
  };

  [[nodiscard]] Operand operand_of(const Graph& graph, ValueId value) const {
    const Layout& layout = graph.layout(value);
    return {value, layout.item_bytes(),
            layout.broadcast_strides({form_.batch, form_.heads, form_.queries, form_.keys})};
  }

  static char* address(const Workspace& workspace, const Operand& operand, Position at, int64_t row,
                       int64_t key) {
    const c10::DimVector& by = operand.strides;
    return static_cast<char*>(const_cast<void*>(workspace.read(operand.value))) +
           (at.sample * by[0] + at.head * by[1] + (at.query + row) * by[2] + key * by[3]) *
               operand.item_bytes;
  }

  static int64_t offset_in(const MatrixView& view, Position at, int64_t row) {
    return at.sample * view.batch_strides[0] + at.head * view.batch_strides[1] +
           row * view.row_stride;
  }

  [[nodiscard]] c10::SmallVector<KeyRange, 4> keys_seen(const Workspace& workspace, Position at,
                                                        int64_t rows) const {
    static constexpr char kNone[kFlexKeys] = {};
    c10::SmallVector<KeyRange, 4> ranges;
    for (int64_t key = 0; key < form_.keys; key += kFlexKeys) {
      const int64_t count = std::min(kFlexKeys, form_.keys - key);
      const char* seen = address(workspace, seen_, at, 0, key);
      bool sees_any = seen_.strides[3] != 1;
      for (int64_t row = 0; row < rows && !sees_any; ++row, seen += seen_.strides[2])
        sees_any = (count == kFlexKeys ? std::memcmp(seen, kNone, kFlexKeys)
                                       : std::memcmp(seen, kNone, count)) != 0;
      if (!sees_any) continue;
      if (ranges.empty() || ranges.back().first + ranges.back().count != key)
        ranges.push_back({key, 0});
      ranges.back().count += count;
    }
    return ranges;
  }

  void attend(Position at, float* scores, float* out, const Workspace& workspace,
              RunTile run_tile) const {
    const int64_t rows = std::min(kFlexQueries, form_.queries - at.query);
    const auto ranges = keys_seen(workspace, at, rows);
    const auto start = [&](const MatrixView& view, int64_t row) {
      return floats_of(workspace, view.value) + offset_in(view, at, row);
    };
    int64_t width = 0;
    for (const KeyRange range : ranges) width += range.count;
    out += offset_in(form_.out, at, at.query);
    if (width == 0) return static_cast<void>(std::fill_n(out, rows * form_.value_depth, 0.F));

    c10::SmallVector<char*, 8> addresses(1 + loads_.size());
    for (float* part = scores; const KeyRange range : ranges) {
      multiply_here({start(form_.query, at.query), form_.query.row_stride,
                     form_.query.column_stride, start(form_.key, range.first),
                     form_.key.column_stride, form_.key.row_stride, part, width, rows, range.count,
                     form_.depth});
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t key = 0; key < range.count; key += kTileFloats) {
          addresses[0] = reinterpret_cast<char*>(part + row * width + key);
          for (size_t i = 0; i < loads_.size(); ++i) {
            addresses[i + 1] = loads_[i].value == scores_
                                   ? addresses[0]
                                   : address(workspace, loads_[i], at, row, range.first + key);
          }
          run_tile(addresses, std::min(kTileFloats, range.count - key));
        }
      }
      part += range.count;
    }
    const simd::Tile all = {scores, width};
    simd::active().routine(simd::Routine::SafeSoftmax, 0)(&all, {}, rows, width);
    for (float* part = scores; const KeyRange range : ranges) {
      multiply_here({.left = part,
                     .left_m = width,
                     .left_k = 1,
                     .right = start(form_.value, range.first),
                     .right_k = form_.value.row_stride,
                     .right_n = form_.value.column_stride,
                     .out = out,
                     .out_m = form_.value_depth,
                     .m = rows,
                     .n = form_.value_depth,
                     .k = range.count,
                     .adds = part != scores});
      part += range.count;
    }
  }

  AttentionForm form_;
  Operand seen_;
  ValueId scores_;
  TiledLoop loop_;
  std::vector<Operand> loads_;
};

}  // namespace

std::unique_ptr<const Kernel> flex_kernel_for(const Graph& graph, AttentionForm form) {
  return std::make_unique<FlexAttention>(graph, std::move(form));
}

}  // namespace firesteel::cpu
