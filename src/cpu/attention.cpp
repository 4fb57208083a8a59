// Attention a block of queries at a time, so that the scores never leave the cache.
#include <cmath>

#include "cpu/buffer.h"
#include "cpu/kernels.h"
#include "cpu/product.h"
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
    if (all.size() == 2) {
      scores.mask = all[1].terms[1];
    } else if (all.size() == 3 && all[1].primitive == Select && all[1].terms[1].is(0) &&
               all[1].terms[2].is(-INFINITY) && all[2].terms[1] == local(1)) {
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

// One thread's work on blocks of queries.
class BlockRunner {
 public:
  BlockRunner(const AttentionForm& form, const Scores& scores, const Workspace& workspace,
              int64_t height)
      : form_(form),
        scores_(scores),
        workspace_(workspace),
        height_(height),
        scratch_(((2 * height + 1) * form.keys + height * (form.value_depth + 1)) *
                 int64_t{sizeof(float)}) {}

  // Computes the block's weights.
  void weigh(int64_t sample, int64_t head, int64_t first) {
    sample_ = sample;
    head_ = head;
    first_ = first;
    queries_ = std::min(height_, form_.queries - first);
    keys_ = form_.causal ? std::min(form_.keys, first + queries_) : form_.keys;
    multiply_here({by_query(form_.query), form_.query.row_stride, 1, by_key(form_.key), 1,
                   form_.key.row_stride, weights(), keys_, queries_, keys_, form_.depth});
    tiles_[kRow] = {weights(), 0};
    apply(Routine::Mul, 2, {kRow, {kRow, kScale}}, 1, queries_ * keys_);
    for (int64_t i = 0; i < queries_; ++i) {
      float* row = tiles_[kRow].data = weights() + i * keys_;
      if (form_.causal) std::fill(row + std::min(keys_, first + i + 1), row + keys_, -INFINITY);
      if (scores_.masks.value != kNoValue) add_mask(first + i);
      // A query that may see no key gets zeros, where softmax would give NaN.
      if (std::all_of(row, row + keys_, [](float score) { return score == -INFINITY; })) {
        std::fill(row, row + keys_, 0.F);
      } else {
        apply(Routine::Softmax, 0, {kRow, {kRow}}, 1, keys_);
      }
    }
  }

  void forward() {
    multiply_here({weights(), keys_, 1, by_key(form_.value), form_.value.row_stride, 1,
                   by_query(form_.out), form_.out.row_stride, queries_, form_.value_depth, keys_});
  }

  // Adds to the gradients of the keys and the values.
  void backward() {
    float *slopes = weights() + height_ * form_.keys, *by_out = by_query(form_.gradients->out);
    const int64_t pitch = form_.gradients->out.row_stride, width = form_.value_depth;
    add_transposed(weights(), by_out, pitch, form_.gradients->value, width);
    multiply_here({by_out, pitch, 1, by_key(form_.value), 1, form_.value.row_stride, slopes, keys_,
                   queries_, keys_, width});
    // The mean slope under the weights is also the result's product with its gradient.
    float* products = slopes + (height_ + 1) * form_.keys;
    tiles_[kRow] = {by_query(form_.out), form_.out.row_stride};
    tiles_[kOther] = {by_out, pitch};
    tiles_[kProducts] = {products, width};
    tiles_[kMeans] = {products + height_ * width, 1};
    apply(Routine::Mul, 0, {kProducts, {kRow, kOther}}, queries_, width);
    apply(Routine::RowSum, 0, {kMeans, {kProducts}}, queries_, width);
    tiles_[kRow] = {slopes, keys_};
    tiles_[kOther] = {weights(), keys_};
    apply(Routine::Sub, 2, {kRow, {kRow, kMeans}}, queries_, keys_);
    apply(Routine::Mul, 0, {kRow, {kRow, kOther}}, 1, queries_ * keys_);
    apply(Routine::Mul, 2, {kRow, {kRow, kScale}}, 1, queries_ * keys_);
    multiply_here({slopes, keys_, 1, by_key(form_.key), form_.key.row_stride, 1,
                   by_query(form_.gradients->query), form_.gradients->query.row_stride, queries_,
                   form_.depth, keys_});
    add_transposed(slopes, by_query(form_.query), form_.query.row_stride, form_.gradients->key,
                   form_.depth);
  }

  void clear_gradients(int64_t sample, int64_t head) {
    sample_ = sample;
    head_ = head;
    for (int64_t key = 0; key < form_.keys; ++key) {
      std::fill_n(by_key(form_.gradients->key) + key * form_.gradients->key.row_stride, form_.depth,
                  0.F);
      std::fill_n(by_key(form_.gradients->value) + key * form_.gradients->value.row_stride,
                  form_.value_depth, 0.F);
    }
  }

 private:
  enum : uint16_t { kScale, kZero, kExcluded, kRow, kOther, kProducts, kMeans, kTiles };

  [[nodiscard]] float* weights() const { return scratch_.floats(); }

  [[nodiscard]] int64_t offset(const MatrixView& view, int64_t head, int64_t row) const {
    return sample_ * view.batch_strides[0] + head * view.batch_strides[1] + row * view.row_stride;
  }
  // All that is written is new, so reading its address is enough.
  [[nodiscard]] float* by_query(const MatrixView& view) const {
    return const_cast<float*>(floats_of(workspace_, view.value)) + offset(view, head_, first_);
  }
  [[nodiscard]] float* by_key(const MatrixView& view) const {
    return const_cast<float*>(floats_of(workspace_, view.value)) +
           offset(view, head_ / form_.heads_per_key, 0);
  }

  void apply(Routine kind, unsigned splats, simd::TileOperands operands, int64_t rows,
             int64_t columns) {
    routines_.routine(kind, splats)(tiles_, operands, rows, columns);
  }

  void add_mask(int64_t query) {
    const bool is_bool = scores_.masks.dtype == c10::kBool;
    const auto* mask = static_cast<const char*>(workspace_.read(scores_.masks.value)) +
                       offset(scores_.masks, head_, query) * (is_bool ? 1 : 4);
    const auto element = is_bool ? simd::Element::Bool : simd::Element::Float32;
    tiles_[kOther] = {weights() + 2 * height_ * form_.keys, 0};
    routines_.gather(element)({const_cast<char*>(mask), 0, scores_.masks.column_stride},
                              tiles_[kOther], 1, keys_);
    if (is_bool) apply(Routine::Select, 6, {kOther, {kOther, kZero, kExcluded}}, 1, keys_);
    apply(Routine::Add, 0, {kRow, {kRow, kOther}}, 1, keys_);
  }

  void add_transposed(const float* block, const float* right, int64_t right_k,
                      const MatrixView& total, int64_t width) {
    float* out = by_key(total);
    multiply_here({block,
                   1,
                   keys_,
                   right,
                   right_k,
                   1,
                   out,
                   total.row_stride,
                   keys_,
                   width,
                   queries_,
                   {.residual = out}});
  }

  const simd::RoutineSet& routines_ = simd::active();
  const AttentionForm& form_;
  const Scores& scores_;
  const Workspace& workspace_;
  int64_t height_;
  Buffer scratch_;
  int64_t sample_ = 0, head_ = 0, first_ = 0, queries_ = 0, keys_ = 0;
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
    share_out(heads * blocks, work, [&](int64_t begin, int64_t end) {
      BlockRunner runner(form, scores, workspace, height);
      for (int64_t task = begin; task < end; ++task) {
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
    }
  });
}

}  // namespace

bool has_kernel(const AttentionForm& form) {
  const auto fits = [](const MatrixView& view, int64_t columns) {
    return view.dtype == c10::kFloat && (view.column_stride == 1 || columns == 1);
  };
  const auto& g = form.gradients;
  return form.keys <= kMostKeys && fits(form.query, form.depth) && fits(form.key, form.depth) &&
         fits(form.value, form.value_depth) && fits(form.out, form.value_depth) &&
         (!g || (fits(g->query, form.depth) && fits(g->key, form.depth) &&
                 fits(g->value, form.value_depth) && fits(g->out, form.value_depth))) &&
         Scores::of(form.scores);
}

std::unique_ptr<const Kernel> kernel_for(const Graph& graph, AttentionForm form) {
  return std::make_unique<AttentionKernel>(graph, std::move(form));
}

}  // namespace firesteel::cpu
