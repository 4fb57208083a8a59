// Attention a block of queries at a time, so that the scores never leave the cache.
#include <cmath>

#include "runtime/product.h"
#include "runtime/threads.h"

namespace firesteel {
namespace {

using kernels::StepKind;

constexpr int64_t kBlockScores = 32'768;

// Turns a block of products into attention weights, in place.
class Weigher {
 public:
  Weigher(const AttentionForm& form, float* scores, float* mask_row)
      : form_(form), scores_(scores), mask_row_(mask_row) {}

  void weigh(int64_t first_query, int64_t queries, int64_t keys, const char* mask) {
    tiles_[kScores] = {scores_, keys};
    apply(StepKind::Mul, 2, {kScores, {kScores, kScale}}, 1, queries * keys);
    for (int64_t i = 0; i < queries; ++i) {
      float* row = tiles_[kScores].data = scores_ + i * keys;
      if (form_.causal) std::fill(row + std::min(keys, first_query + i + 1), row + keys, -INFINITY);
      if (mask != nullptr) add_mask(mask, first_query + i, keys);
      // A query that may see no key gets zeros, where softmax would give NaN.
      if (std::all_of(row, row + keys, [](float score) { return score == -INFINITY; })) {
        std::fill(row, row + keys, 0.F);
      } else {
        apply(StepKind::Softmax, 0, {kScores, {kScores}}, 1, keys);
      }
    }
  }

 private:
  enum : uint16_t { kScores, kMask, kScale, kZero, kExcluded, kTiles };

  void apply(StepKind kind, unsigned splats, kernels::StepOperands operands, int64_t rows,
             int64_t columns) {
    kernels_.step(kind, splats)(tiles_, operands, rows, columns);
  }

  void add_mask(const char* mask, int64_t query, int64_t keys) {
    const int64_t item_bytes = form_.boolean_mask ? 1 : 4;
    const kernels::Strided row = {
        const_cast<char*>(mask) + query * form_.mask.row_stride * item_bytes, 0,
        form_.mask.column_stride};
    const auto element = form_.boolean_mask ? kernels::Element::Bool : kernels::Element::Float32;
    kernels_.gather(element)(row, tiles_[kMask], 1, keys);
    if (form_.boolean_mask) apply(StepKind::Select, 6, {kMask, {kMask, kZero, kExcluded}}, 1, keys);
    apply(StepKind::Add, 0, {kScores, {kScores, kMask}}, 1, keys);
  }

  const kernels::KernelSet& kernels_ = kernels::active();
  const AttentionForm& form_;
  float* scores_;
  float* mask_row_;
  float numbers_[3] = {form_.scale, 0, -INFINITY};
  kernels::Tile tiles_[kTiles] = {
      {}, {mask_row_, 0}, {&numbers_[0], 0}, {&numbers_[1], 0}, {&numbers_[2], 0}};
};

}  // namespace

void run(const AttentionForm& form, Workspace& workspace) {
  auto* out = static_cast<float*>(workspace.write(form.out.value));
  const float* query = workspace.floats(form.query.value);
  const float* key = workspace.floats(form.key.value);
  const float* value = workspace.floats(form.value.value);
  const auto* mask = form.mask.value == kNoValue
                         ? nullptr
                         : static_cast<const char*>(workspace.read(form.mask.value));

  const int64_t block = divide_up(
      form.queries, divide_up(form.queries, std::max<int64_t>(48, kBlockScores / form.keys)));
  const int64_t blocks = divide_up(form.queries, block);
  const int64_t heads = form.batch * form.heads;
  const int64_t work = heads * (form.queries + 4) * form.keys * (form.depth + form.value_depth) / 4;
  share_out(heads * blocks, work, [&](int64_t begin, int64_t end) {
    const Buffer scratch((block + 1) * form.keys * int64_t{sizeof(float)});
    float* scores = scratch.floats();
    Weigher weigher(form, scores, scores + block * form.keys);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t sample = task / blocks / form.heads, head = task / blocks % form.heads;
      const int64_t first = task % blocks * block, queries = std::min(block, form.queries - first);
      const int64_t keys = form.causal ? std::min(form.keys, first + queries) : form.keys;
      const auto start = [&](const MatrixView& view, int64_t at_head, int64_t row) {
        return sample * view.batch_strides[0] + at_head * view.batch_strides[1] +
               row * view.row_stride;
      };
      const int64_t key_head = head / form.heads_per_key;
      multiply_here({query + start(form.query, head, first), form.query.row_stride, 1,
                     key + start(form.key, key_head, 0), 1, form.key.row_stride, scores, keys,
                     queries, keys, form.depth});
      weigher.weigh(first, queries, keys,
                    mask == nullptr
                        ? nullptr
                        : mask + start(form.mask, head, 0) * (form.boolean_mask ? 1 : 4));
      multiply_here({scores, keys, 1, value + start(form.value, key_head, 0), form.value.row_stride,
                     1, out + start(form.out, head, first), form.out.row_stride, queries,
                     form.value_depth, keys});
    }
  });
}

}  // namespace firesteel
