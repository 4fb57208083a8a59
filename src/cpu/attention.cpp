// Attention a block of queries at a time, so that the scores never leave the cache.
#include <cmath>

#include "cpu/buffer.h"
#include "cpu/halves.h"
#include "cpu/kernels.h"
#include "cpu/matrix_units.h"
#include "cpu/multiply.h"
#include "cpu/threads.h"

namespace firesteel::cpu {
namespace {

using simd::Routine;

// The one shape of formula that the kernel applies to scores: scale * scores + mask.
struct Scores {
  float scale;
  Term mask;  // Invalid for none. A bool stands for zero or minus infinity.
  MatrixView masks;

  static std::optional<Scores> of(const Formula& formula) {
    using enum Primitive;
    const std::vector<Assignment>& all = formula.assignments;
    const auto local = [](int32_t index) { return Term(Term::Kind::Local, c10::kFloat, index); };
    if (all.empty() || all[0].primitive != Mul || all[0].terms[0].kind != Term::Kind::Incoming ||
        all[0].terms[1].kind != Term::Kind::Constant)
      return std::nullopt;
    Scores scores = {static_cast<float>(all[0].terms[1].constant)};
    if (all.size() == 1) return scores;
    if (all.back().primitive != Add || all.back().terms[0] != local(0)) return std::nullopt;
    const bool chooses =
        all[1].primitive == Select && all[1].terms[1].is(0) && all[1].terms[2].is(-INFINITY);
    if (all.size() == 2) {
      scores.mask = all[1].terms[1];
    } else if (all.size() == 3 && all[2].terms[1] == local(1) &&
               (chooses || all[1].primitive == Cast)) {
      scores.mask = all[1].terms[0];
    }
    return scores.mask.kind == Term::Kind::Value ? std::optional(scores) : std::nullopt;
  }
};

// A causal block skips the keys after it, so smaller ones do less.
int64_t queries_per_block(const AttentionForm& form) {
  int64_t most = std::clamp(kBlockScores / form.keys, kFewestBlockQueries, kMostBlockQueries);
  if (form.causal) most = std::clamp(form.queries / 4, kFewestBlockQueries / 2, most);
  return divide_up(form.queries, divide_up(form.queries, most));
}

// One thread's work on blocks of queries. Keys and values are right operands, and are read as they
// lie. In half precision the rows of the other matrices pass through float32 working memory.
class BlockRunner {
 public:
  BlockRunner(const AttentionForm& form, const Scores& scores, const Workspace& workspace,
              int64_t height)
      : form_(form),
        scores_(scores),
        workspace_(workspace),
        height_(height),
        scratch_(((2 * height + 1) * form.keys + height * (form.value_depth + 1)) *
                 int64_t{sizeof(float)}),
        stages_(is_half(form.out.dtype)
                    ? stage_offset(form.gradients ? kStages : kByOut) * int64_t{sizeof(float)}
                    : 0) {}

  // Computes the block's weights.
  void weigh(int64_t sample, int64_t head, int64_t first) {
    sample_ = sample;
    head_ = head;
    first_ = first;
    queries_ = std::min(height_, form_.queries - first);
    keys_ = form_.causal ? std::min(form_.keys, first + queries_) : form_.keys;
    query_ = read_block(form_.query, kQuery, form_.depth);
    times_transposed(query_, form_.key, form_.depth, weights());
    tiles_[kRow] = {weights(), 0};
    apply(Routine::Mul, 2, {kRow, {kRow, kScale}}, 1, queries_ * keys_);
    for (int64_t i = 0; i < queries_; ++i) {
      float* row = tiles_[kRow].data = weights() + i * keys_;
      if (form_.causal) std::fill(row + std::min(keys_, first + i + 1), row + keys_, -INFINITY);
      if (scores_.masks.value != kNoValue) add_mask(first + i);
    }
    // A query that may see no key gets zeros, where softmax would give NaN.
    tiles_[kRow] = {weights(), keys_};
    apply(Routine::SafeSoftmax, 0, {kRow, {kRow}}, queries_, keys_);
  }

  void forward() { store_product(weights(), form_.value, form_.value_depth, form_.out); }

  // Adds to the gradients of the keys and the values.
  void backward() {
    const int64_t width = form_.value_depth;
    float* slopes = weights() + height_ * form_.keys;
    const simd::Tile by_out = read_block(form_.gradients->out, kByOut, width);
    add_transposed(weights(), by_out, by_value_, width);
    times_transposed(by_out, form_.value, width, slopes);
    // The mean slope under the weights is also the result's product with its gradient.
    float* products = slopes + (height_ + 1) * form_.keys;
    tiles_[kRow] = read_block(form_.out, kResult, width);
    tiles_[kOther] = by_out;
    tiles_[kProducts] = {products, width};
    tiles_[kMeans] = {products + height_ * width, 1};
    apply(Routine::Mul, 0, {kProducts, {kRow, kOther}}, queries_, width);
    apply(Routine::RowSum, 0, {kMeans, {kProducts}}, queries_, width);
    tiles_[kRow] = {slopes, keys_};
    tiles_[kOther] = {weights(), keys_};
    apply(Routine::Sub, 2, {kRow, {kRow, kMeans}}, queries_, keys_);
    apply(Routine::Mul, 0, {kRow, {kRow, kOther}}, 1, queries_ * keys_);
    apply(Routine::Mul, 2, {kRow, {kRow, kScale}}, 1, queries_ * keys_);
    store_product(slopes, form_.key, form_.depth, form_.gradients->query);
    add_transposed(slopes, query_, by_key_, form_.depth);
  }

  // These two go around all the heads that share a key.
  void clear_gradients(int64_t sample, int64_t head) {
    sample_ = sample;
    head_ = head;
    by_key_ = tile_for(form_.gradients->key, by_key(form_.gradients->key), kByKey);
    by_value_ = tile_for(form_.gradients->value, by_key(form_.gradients->value), kByValue);
    for (int64_t key = 0; key < form_.keys; ++key) {
      std::fill_n(by_key_.data + key * by_key_.row_stride, form_.depth, 0.F);
      std::fill_n(by_value_.data + key * by_value_.row_stride, form_.value_depth, 0.F);
    }
  }
  void store_gradients() const {
    const AttentionForm::Gradients& to = *form_.gradients;
    store(by_key_, to.key, by_key(to.key), form_.keys, form_.depth);
    store(by_value_, to.value, by_key(to.value), form_.keys, form_.value_depth);
  }

 private:
  enum : uint16_t { kScale, kZero, kExcluded, kRow, kOther, kProducts, kMeans, kTiles };
  // The first three hold a block of queries, and the others all keys.
  enum Stage : uint8_t { kQuery, kResult, kByOut, kByKey, kByValue, kStages };

  [[nodiscard]] float* weights() const { return scratch_.floats(); }
  [[nodiscard]] int64_t stage_pitch() const { return std::max(form_.depth, form_.value_depth); }
  [[nodiscard]] int64_t stage_offset(Stage stage) const {
    const int64_t blocks = std::min(stage, kByKey);
    return (blocks * height_ + (stage - blocks) * form_.keys) * stage_pitch();
  }

  // All that is written is new, so reading its address is enough.
  [[nodiscard]] char* address(const MatrixView& view, int64_t head, int64_t row) const {
    const int64_t offset =
        sample_ * view.batch_strides[0] + head * view.batch_strides[1] + row * view.row_stride;
    return static_cast<char*>(const_cast<void*>(workspace_.read(view.value))) +
           offset * static_cast<int64_t>(c10::elementSize(view.dtype));
  }
  [[nodiscard]] char* by_query(const MatrixView& view) const {
    return address(view, head_, first_);
  }
  [[nodiscard]] char* by_key(const MatrixView& view) const {
    return address(view, head_ / form_.heads_per_key, 0);
  }

  [[nodiscard]] simd::Tile tile_for(const MatrixView& view, char* memory, Stage stage) const {
    if (is_half(view.dtype)) return {stages_.floats() + stage_offset(stage), stage_pitch()};
    return {reinterpret_cast<float*>(memory), view.row_stride};
  }
  [[nodiscard]] simd::Tile read_block(const MatrixView& view, Stage stage, int64_t width) const {
    const simd::Tile tile = tile_for(view, by_query(view), stage);
    if (is_half(view.dtype))
      widen(view.dtype, by_query(view), view.row_stride, 1, tile, queries_, width);
    return tile;
  }
  static void store(simd::Tile tile, const MatrixView& view, char* memory, int64_t rows,
                    int64_t width) {
    if (is_half(view.dtype)) Narrower(view.dtype).store(tile, memory, view.row_stride, rows, width);
  }

  void apply(Routine kind, unsigned splats, simd::TileOperands operands, int64_t rows,
             int64_t columns) {
    routines_.routine(kind, splats)(tiles_, operands, rows, columns);
  }

  void add_mask(int64_t query) {
    const MatrixView& masks = scores_.masks;
    tiles_[kOther] = {weights() + 2 * height_ * form_.keys, 0};
    widen(masks.dtype, address(masks, head_, query), 0, masks.column_stride, tiles_[kOther], 1,
          keys_);
    if (masks.dtype == c10::kBool)
      apply(Routine::Select, 6, {kOther, {kOther, kZero, kExcluded}}, 1, keys_);
    apply(Routine::Add, 0, {kRow, {kRow, kOther}}, 1, keys_);
  }

  // From rows by query to a block of scores.
  // NOLINTNEXTLINE(readability-non-const-parameter)
  void times_transposed(simd::Tile left, const MatrixView& right, int64_t depth,
                        float* block) const {
    multiply_here({.left = left.data,
                   .left_m = left.row_stride,
                   .left_k = 1,
                   .right = by_key(right),
                   .right_k = 1,
                   .right_n = right.row_stride,
                   .out = block,
                   .out_m = keys_,
                   .m = queries_,
                   .n = keys_,
                   .k = depth,
                   .right_type = element_});
  }

  // From a block of scores to rows by query.
  void store_product(const float* block, const MatrixView& right, int64_t width,
                     const MatrixView& out) const {
    const simd::Tile tile = tile_for(out, by_query(out), kResult);
    multiply_here({.left = block,
                   .left_m = keys_,
                   .left_k = 1,
                   .right = by_key(right),
                   .right_k = right.row_stride,
                   .right_n = 1,
                   .out = tile.data,
                   .out_m = tile.row_stride,
                   .m = queries_,
                   .n = width,
                   .k = keys_,
                   .right_type = element_});
    store(tile, out, by_query(out), queries_, width);
  }

  // From a block of scores to rows by key.
  void add_transposed(const float* block, simd::Tile right, simd::Tile total, int64_t width) const {
    multiply_here({.left = block,
                   .left_m = 1,
                   .left_k = keys_,
                   .right = right.data,
                   .right_k = right.row_stride,
                   .right_n = 1,
                   .out = total.data,
                   .out_m = total.row_stride,
                   .m = keys_,
                   .n = width,
                   .k = queries_,
                   .adds = true});
  }

  const simd::RoutineSet& routines_ = simd::active();
  const AttentionForm& form_;
  const Scores& scores_;
  const Workspace& workspace_;
  simd::Element element_ = element_of(form_.key.dtype).value();
  int64_t height_;
  Buffer scratch_, stages_;
  int64_t sample_ = 0, head_ = 0, first_ = 0, queries_ = 0, keys_ = 0;
  simd::Tile query_ = {}, by_key_ = {}, by_value_ = {};
  float numbers_[3] = {scores_.scale, 0, -INFINITY};
  simd::Tile tiles_[kTiles] = {{&numbers_[0], 0}, {&numbers_[1], 0}, {&numbers_[2], 0}};
};

struct AttentionKernel final : Kernel {
  AttentionKernel(const Graph& graph, AttentionForm given)
      : form(std::move(given)), scores(Scores::of(form.scores).value()) {
    if (scores.mask.kind == Term::Kind::Value)
      scores.masks = MatrixView::of(graph, scores.mask.index, {form.batch, form.heads});
  }
  void run(Workspace& workspace) const override;
  [[nodiscard]] std::string describe() const override {
    return form.gradients ? c10::str("gradient -> %", form.gradients->query.value)
                          : c10::str("-> %", form.out.value);
  }

  AttentionForm form;
  Scores scores;
};

void AttentionKernel::run(Workspace& workspace) const {
  const int64_t height = queries_per_block(form), blocks = divide_up(form.queries, height);
  const int64_t heads = form.batch * form.heads;
  const int64_t work = heads * (form.queries + 4) * form.keys * (form.depth + form.value_depth) / 4;
  if (!form.gradients) {
    take_turns(heads * blocks, work, [&](auto next) {
      BlockRunner runner(form, scores, workspace, height);
      for (int64_t task = next(); task >= 0; task = next()) {
        runner.weigh(task / blocks / form.heads, task / blocks % form.heads,
                     task % blocks * height);
        runner.forward();
      }
    });
    return;
  }
  // One thread has all the heads that share a key, because they add to one gradient.
  share_out(heads / form.heads_per_key, 2 * work, [&](int64_t begin, int64_t end) {
    BlockRunner runner(form, scores, workspace, height);
    for (int64_t head = begin * form.heads_per_key; head < end * form.heads_per_key; ++head) {
      if (head % form.heads_per_key == 0)
        runner.clear_gradients(head / form.heads, head % form.heads);
      for (int64_t first = 0; first < form.queries; first += height) {
        runner.weigh(head / form.heads, head % form.heads, first);
        runner.backward();
      }
      if ((head + 1) % form.heads_per_key == 0) runner.store_gradients();
    }
  });
}

}  // namespace

bool has_kernel(const AttentionForm& form) {
  if (form.seen != kNoValue)
    return form.query.dtype == c10::kFloat && form.out.dtype == c10::kFloat;
  const auto fits = [](const MatrixView& view, int64_t columns) {
    return computes_in_float32(view.dtype) && (view.column_stride == 1 || columns == 1);
  };
  if (is_for_matrix_units(form.out.dtype, form.queries,
                          form.queries * form.keys * (form.depth + form.value_depth)))
    return false;
  const auto& g = form.gradients;
  return form.keys <= kMostKeys && fits(form.query, form.depth) && fits(form.key, form.depth) &&
         fits(form.value, form.value_depth) && fits(form.out, form.value_depth) &&
         (!g || (fits(g->query, form.depth) && fits(g->key, form.depth) &&
                 fits(g->value, form.value_depth) && fits(g->out, form.value_depth))) &&
         Scores::of(form.scores);
}

std::unique_ptr<const Kernel> kernel_for(const Graph& graph, AttentionForm form) {
  if (form.seen != kNoValue) return flex_kernel_for(graph, std::move(form));
  return std::make_unique<AttentionKernel>(graph, std::move(form));
}

}  // namespace firesteel::cpu
