// Dropout's masks from torch's own generator, which ATen asks for one word at a time.
#include "cpu/masks.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include "cpu/simd/routines.h"
#include "cpu/trials.h"

namespace firesteel::cpu {
namespace {

void draw(const at::Generator& source, const at::Tensor& mask, double kept) {
  auto* generator = at::check_generator<at::CPUGeneratorImpl>(source);
  const std::scoped_lock lock(generator->mutex_);
  at::mt19937 engine = generator->engine();
  at::mt19937_data_pod data = engine.data();
  const simd::RoutineSet& routines = simd::active();
  const auto bound = static_cast<uint64_t>(std::ceil(std::ldexp(kept, 53)));
  // The engine has one word fewer left than it says.
  const auto take = [&](int64_t count) {
    data.left_ -= static_cast<int>(count);
    return &data.state_[std::exchange(data.next_, data.next_ + count)];
  };
  const auto one_word = [&] {
    if (data.left_ == 1) {
      routines.twist(data.state_.data());
      data.left_ = static_cast<int>(data.state_.size()) + 1;
      data.next_ = 0;
    }
    return *take(1);
  };
  auto* out = mask.mutable_data_ptr<bool>();
  for (const bool* end = out + mask.numel(); out != end;) {
    const uint32_t pair[] = {one_word(), one_word()};
    routines.are_below(pair, bound, out++, 1);
    const int64_t count = std::min<int64_t>((data.left_ - 1) / 2, end - out);
    if (count > 0)
      routines.are_below(take(2 * count), bound, std::exchange(out, out + count), count);
  }
  engine.set_data(data);
  generator->set_engine(engine);
}

at::Tensor& draw_mask(at::Tensor& mask, double kept) {
  draw(at::detail::getDefaultCPUGenerator(), mask, kept);
  return mask;
}

}  // namespace

bool can_draw_masks() {
  static const bool can = [] {
    const PlainOps plain;
    at::Generator ours = at::detail::createCPUGenerator(),
                  torchs = at::detail::createCPUGenerator();
    const at::Tensor mask = at::empty({1001}, c10::kBool);
    draw(ours, mask, 0.7);
    if (!mask.equal(at::empty({1001}, c10::kBool).bernoulli_(0.7, torchs)) ||
        !ours.get_state().equal(torchs.get_state()))
      return false;
    static torch::Library& library = *new torch::Library(torch::Library::IMPL, "firesteel",
                                                         c10::DispatchKey::CPU, __FILE__, __LINE__);
    library.impl("draw_mask_", draw_mask);
    return true;
  }();
  return can;
}

}  // namespace firesteel::cpu
