// Attention a block of queries at a time, so that the scores never leave the cache.
#include <cmath>

#include "runtime/product.h"
#include "runtime/threads.h"

namespace firesteel {
namespace {

using kernels::StepKind;

// Blocks are large enough to repay packing the keys, and small enough for the cache. A causal block
// skips the keys after it. A sum over a block's queries has to fit one pass of the product kernel.
int64_t queries_per_block(const AttentionForm& form) {
  constexpr int64_t kBlockScores = 65'536, kFewest = 96, kMost = 288;
  int64_t most = std::clamp(kBlockScores / form.keys, kFewest, kMost);
  if (form.causal) most = std::clamp(form.queries / 4, kFewest / 2, most);
  return divide_up(form.queries, divide_up(form.queries, most));
}

// One thread's work on blocks of queries.
class BlockRunner {
 public:
  BlockRunner(const AttentionForm& form, const Workspace& workspace, int64_t height)
      : form_(form),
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
    apply(StepKind::Mul, 2, {kRow, {kRow, kScale}}, 1, queries_ * keys_);
    for (int64_t i = 0; i < queries_; ++i) {
      float* row = tiles_[kRow].data = weights() + i * keys_;
      if (form_.causal) std::fill(row + std::min(keys_, first + i + 1), row + keys_, -INFINITY);
      if (form_.mask.value != kNoValue) add_mask(first + i);
      // A query that may see no key gets zeros, where softmax would give NaN.
      if (std::all_of(row, row + keys_, [](float score) { return score == -INFINITY; })) {
        std::fill(row, row + keys_, 0.F);
      } else {
        apply(StepKind::Softmax, 0, {kRow, {kRow}}, 1, keys_);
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
    apply(StepKind::Mul, 0, {kProducts, {kRow, kOther}}, queries_, width);
    apply(StepKind::RowSum, 0, {kMeans, {kProducts}}, queries_, width);
    tiles_[kRow] = {slopes, keys_};
    tiles_[kOther] = {weights(), keys_};
    apply(StepKind::Sub, 2, {kRow, {kRow, kMeans}}, queries_, keys_);
    apply(StepKind::Mul, 0, {kRow, {kRow, kOther}}, 1, queries_ * keys_);
    apply(StepKind::Mul, 2, {kRow, {kRow, kScale}}, 1, queries_ * keys_);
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
    return const_cast<float*>(workspace_.floats(view.value)) + offset(view, head_, first_);
  }
  [[nodiscard]] float* by_key(const MatrixView& view) const {
    return const_cast<float*>(workspace_.floats(view.value)) +
           offset(view, head_ / form_.heads_per_key, 0);
  }

  void apply(StepKind kind, unsigned splats, kernels::StepOperands operands, int64_t rows,
             int64_t columns) {
    kernels_.step(kind, splats)(tiles_, operands, rows, columns);
  }

  void add_mask(int64_t query) {
    const auto* mask = static_cast<const char*>(workspace_.read(form_.mask.value)) +
                       offset(form_.mask, head_, query) * (form_.boolean_mask ? 1 : 4);
    const auto element = form_.boolean_mask ? kernels::Element::Bool : kernels::Element::Float32;
    tiles_[kOther] = {weights() + 2 * height_ * form_.keys, 0};
    kernels_.gather(element)({const_cast<char*>(mask), 0, form_.mask.column_stride}, tiles_[kOther],
                             1, keys_);
    if (form_.boolean_mask)
      apply(StepKind::Select, 6, {kOther, {kOther, kZero, kExcluded}}, 1, keys_);
    apply(StepKind::Add, 0, {kRow, {kRow, kOther}}, 1, keys_);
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

  const kernels::KernelSet& kernels_ = kernels::active();
  const AttentionForm& form_;
  const Workspace& workspace_;
  int64_t height_;
  Buffer scratch_;
  int64_t sample_ = 0, head_ = 0, first_ = 0, queries_ = 0, keys_ = 0;
  float numbers_[3] = {form_.scale, 0, -INFINITY};
  kernels::Tile tiles_[kTiles] = {{&numbers_[0], 0}, {&numbers_[1], 0}, {&numbers_[2], 0}};
};

}  // namespace

void run(const AttentionForm& form, Workspace& workspace) {
  const int64_t height = queries_per_block(form), blocks = divide_up(form.queries, height);
  const int64_t heads = form.batch * form.heads;
  const int64_t work = heads * (form.queries + 4) * form.keys * (form.depth + form.value_depth) / 4;
  if (!form.gradients) {
    share_out(heads * blocks, work, [&](int64_t begin, int64_t end) {
      BlockRunner runner(form, workspace, height);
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
    BlockRunner runner(form, workspace, height);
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

}  // namespace firesteel
