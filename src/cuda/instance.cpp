#include "cuda/instance.h"

#include <ATen/ops/_foreach_copy.h>

#include <map>

namespace firesteel::cuda {
namespace {

// Many copies between tensors of equal layouts, in one launch for each dtype.
class Copies {
 public:
  void add(const at::Tensor& to, const at::Tensor& from, const Layout& layout) {
    if (layout.numel() == 0) return;
    const Layout flat = layout.contiguous({layout.span()});
    auto& [targets, sources] = by_dtype_[layout.dtype];
    targets.push_back(tensor_at(to.const_data_ptr(), flat));
    sources.push_back(tensor_at(from.const_data_ptr(), flat));
  }
  void queue() const {
    for (const auto& [dtype, lists] : by_dtype_) at::_foreach_copy_(lists.first, lists.second);
  }

 private:
  std::map<c10::ScalarType, std::pair<std::vector<at::Tensor>, std::vector<at::Tensor>>> by_dtype_;
};

at::Tensor lend(const at::Tensor& own, const Layout& layout, std::shared_ptr<Instance> owner) {
  using Loan = std::shared_ptr<Instance>;
  c10::DataPtr memory(
      own.data_ptr(), new Loan(std::move(owner)),
      [](void* loan) { delete static_cast<Loan*>(loan); }, layout.device);
  return tensor_on({c10::Storage::use_byte_size_t(),
                    static_cast<size_t>(layout.span() * layout.item_bytes()), std::move(memory)},
                   0, layout);
}

// Graphs that lend nothing need their memory only while they run, and a stream runs one at a time.
std::vector<std::weak_ptr<Capture>>& sharing_on(c10::Device device, Handle stream) {
  static auto& all =
      *new std::map<std::pair<c10::DeviceIndex, Handle>, std::vector<std::weak_ptr<Capture>>>();
  std::vector<std::weak_ptr<Capture>>& captures = all[{device.index(), stream}];
  std::erase_if(captures, [](const auto& each) { return each.expired(); });
  return captures;
}

}  // namespace

Instance::Instance(const Stretch& stretch, const Workspace& workspace, const Capturer& capturer,
                   Circumstances given)
    : circumstances_(std::move(given)) {
  for (size_t i = 0; i < stretch.inputs.size(); ++i) {
    const Layout& layout = workspace.plan().graph.layout(stretch.inputs[i].value);
    const void* address = circumstances_.addresses[i];
    inputs_.push_back(address == nullptr ? allocate(layout) : tensor_at(address, layout));
  }
  const bool shares = std::ranges::none_of(stretch.outputs, &Stretch::Output::is_lent);
  std::vector<std::weak_ptr<Capture>>& others = sharing_on(stretch.device, circumstances_.stream);
  const std::shared_ptr<Capture> other =
      shares && !others.empty() ? others.front().lock() : nullptr;
  capture_ =
      capturer.capture(stretch.device, other.get(), [&] { queue_steps(stretch, workspace); });
  if (shares) others.push_back(capture_);
}

// On tensors of its own, so that no version and no history of the program's changes.
void Instance::queue_steps(const Stretch& stretch, const Workspace& workspace) {
  const Plan& plan = workspace.plan();
  std::vector<PlanInput> inputs(plan.graph.inputs.size());
  Workspace own(plan, inputs);
  for (size_t i = 0; i < stretch.inputs.size(); ++i) {
    const ValueId value = stretch.inputs[i].value;
    const int32_t slot = plan.slots[value];
    if (slot < std::ssize(inputs)) {
      inputs[slot].tensor = &inputs_[i];
    } else {
      own.owned_slot(slot) = inputs_[i];
    }
  }
  for (size_t i = stretch.begin; i < stretch.end; ++i) {
    if (std::ranges::binary_search(stretch.captured, i)) do_work(plan.steps[i], own);
    for (const int32_t slot : plan.steps[i].release) {
      const auto is_there = [&](const Stretch::Output& output) {
        return plan.slots[output.value] == slot;
      };
      if (std::ranges::none_of(stretch.outputs, is_there)) own.release(slot);
    }
  }
  own.finish_postponed();
  for (const Stretch::Output& output : stretch.outputs)
    outputs_.push_back(own.tensor(output.value));
  unfused_ops_ = own.unfused_ops;
}

bool Instance::suits(const Circumstances& now) const {
  return now.stream == circumstances_.stream && now.flags == circumstances_.flags &&
         std::ranges::equal(
             circumstances_.addresses, now.addresses,
             [](const void* own, const void* given) { return own == nullptr || own == given; });
}

void Instance::replay(const Stretch& stretch, Workspace& workspace) {
  const Plan& plan = workspace.plan();
  Copies in, out;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const ValueId value = stretch.inputs[i].value;
    if (circumstances_.addresses[i] == nullptr)
      in.add(inputs_[i], workspace.tensor(value), plan.graph.layout(value));
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const auto [value, is_lent] = stretch.outputs[i];
    const Layout& layout = plan.graph.layout(value);
    at::Tensor& result = workspace.owned_slot(plan.slots[value]);
    result = is_lent ? lend(outputs_[i], layout, shared_from_this()) : allocate(layout);
    if (!is_lent) out.add(result, outputs_[i], layout);
  }
  in.queue();
  capture_->replay();
  out.queue();
  for (const Stretch::Input& input : stretch.inputs) {
    const at::Tensor& tensor = workspace.tensor(input.value);
    if (input.gets_new_version && !tensor.is_inference())
      tensor.unsafeGetTensorImpl()->bump_version();
  }
  workspace.unfused_ops += unfused_ops_;
}

}  // namespace firesteel::cuda
