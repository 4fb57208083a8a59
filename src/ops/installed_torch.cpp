#include "ops/installed_torch.h"

#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones_like.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/function.h>

#include <cmath>

#include "ops/unseen.h"

namespace firesteel {
namespace {

at::Tensor filled(c10::IntArrayRef sizes, double value) {
  return at::full(sizes, value, at::dtype(c10::kFloat));
}

// For the first operand. Undefined within another backward, whose engine may find it unwanted.
at::Tensor slope_of(const at::Tensor& result) {
  return result.grad_fn() ? (*result.grad_fn())({at::ones_like(result)})[0] : at::Tensor();
}

// Each question has a type of its own, and so a place for its answer.
template <typename Question>
std::optional<bool> ask_once(Question question) {
  static std::atomic<int> known = -1;
  if (known >= 0) return known == 1;
  const c10::InferenceMode outside_inference(false);
  const c10::AutoGradMode grad_mode(true);
  const Unseen unseen;
  const std::optional<bool> answer = question();
  if (answer) known = *answer ? 1 : 0;
  return answer;
}

}  // namespace

std::optional<bool> passes_at_bounds() {
  return ask_once([]() -> std::optional<bool> {
    const at::Tensor x = filled({}, 0).set_requires_grad(true);
    const auto results = {x.clamp(0, 1),  x.clamp(-1, 0), x.clamp(0), x.clamp(std::nullopt, 0),
                          x.clamp_min(0), x.clamp_max(0)};
    float total = 0;
    for (const at::Tensor& y : results) {
      const at::Tensor slope = slope_of(y);
      if (!slope.defined()) return std::nullopt;
      total += slope.item<float>();
    }
    if (total != 0 && total != static_cast<float>(results.size())) return std::nullopt;
    return total != 0;
  });
}

std::optional<bool> mean_expands_last() {
  return ask_once([]() -> std::optional<bool> {
    const at::Tensor slope = slope_of(filled({2}, 0).set_requires_grad(true).mean());
    return slope.defined() ? std::optional(slope.stride(0) == 0) : std::nullopt;
  });
}

std::optional<bool> logistic_loss_has_two_terms() {
  return ask_once([]() -> std::optional<bool> {
    const at::Tensor slope = slope_of(at::binary_cross_entropy_with_logits(
        filled({}, INFINITY).set_requires_grad(true), filled({}, INFINITY)));
    return slope.defined() ? std::optional(std::isnan(slope.item<float>())) : std::nullopt;
  });
}

}  // namespace firesteel
