#include "cpu/install.h"

#include <ATen/EmptyTensor.h>

#include "cpu/buffer.h"
#include "cpu/forks.h"
#include "cpu/kernels.h"
#include "cpu/rewrites.h"
#include "cpu/tuning.h"

namespace firesteel::cpu {
namespace {

class CpuTarget final : public Target {
 public:
  [[nodiscard]] c10::ArrayRef<c10::ScalarType> dtypes_for(const OpRow& row) const override {
    static constexpr std::array kFloats = {c10::kFloat, c10::kBFloat16, c10::kHalf, c10::kDouble};
    static constexpr std::array kBools = {c10::kBool};
    if (row.rows != nullptr) return kFloats;
    if (row.resample != nullptr) return {kFloats.data(), 1};
    if (row.loop_types == LoopTypes::Lookup) return {};  // A loop cannot raise for a bad index.
    if (row.loop != nullptr && row.loop_types == LoopTypes::Logic) return kBools;
    if (row.loop != nullptr || row.product != nullptr) return kFloats;
    const bool has_rule =
        row.attention != nullptr || row.convolution != nullptr || row.lower != nullptr;
    return {kFloats.data(), has_rule ? kFloats.size() - 1 : 0};
  }

  [[nodiscard]] bool accepts(const Graph& graph, const Node& node,
                             const Form& form) const override {
    if (const auto* loop = std::get_if<LoopForm>(&form)) return has_kernel(graph, node, *loop);
    if (const auto* product = std::get_if<ProductForm>(&form)) return has_kernel(graph, *product);
    if (const auto* attention = std::get_if<AttentionForm>(&form)) return has_kernel(*attention);
    if (const auto* rows = std::get_if<RowsForm>(&form)) return has_kernel(graph, *rows);
    if (const auto* resample = std::get_if<ResampleForm>(&form))
      return has_kernel(graph, *resample);
    return has_kernel(graph, std::get<ConvolutionForm>(form));
  }

  [[nodiscard]] std::unique_ptr<const Kernel> build(const Graph& graph, Work work) const override {
    return std::visit([&](auto& each) { return kernel_for(graph, std::move(each)); }, work);
  }

  [[nodiscard]] Graph choose_layouts(Graph graph) const override {
    return put_channels_last(std::move(graph));
  }
  [[nodiscard]] Rewrite opening_of(std::string_view op) const override { return opening_rule(op); }
  [[nodiscard]] Rewrite lowering_of(const OpRow& row) const override { return lowering_rule(row); }

  [[nodiscard]] at::Tensor allocate(const Layout& layout) const override {
    at::Tensor tensor = at::detail::empty_strided_cpu(layout.sizes, layout.strides, layout.dtype);
    if (const auto bytes = static_cast<int64_t>(tensor.nbytes()); bytes >= kFewestBytesForHugePages)
      prefer_huge_pages(tensor.mutable_data_ptr(), bytes);
    return tensor;
  }
  [[nodiscard]] c10::DataPtr allocate_arena(c10::Device /*device*/, int64_t bytes) const override {
    return borrow_memory(bytes);
  }
};

}  // namespace

void install() {
  static const Target* const target = [] {
    make_threads_safe_to_fork();
    return new CpuTarget();
  }();
  register_target(c10::kCPU, target);
}

}  // namespace firesteel::cpu
