#include "cuda/flags.h"

#include <ATen/Context.h>

namespace firesteel::cuda {
namespace {

template <auto Getter>
bool setting() {
  return (at::globalContext().*Getter)();
}

template <at::Float32Op Op>
bool uses_tf32() {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, Op) ==
         at::Float32Precision::TF32;
}

template <auto Getter>
bool sums_in_half() {
  return (at::globalContext().*Getter)() ==
         at::CuBLASReductionOption::AllowReducedPrecisionWithSplitK;
}

using at::Context;
constexpr Flag kFlags[] = {
    {"torch.backends.cuda.mem_efficient_sdp_enabled()",
     setting<&Context::userEnabledMemEfficientSDP>},
    {"torch.backends.cuda.cudnn_sdp_enabled()", setting<&Context::userEnabledCuDNNSDP>},
    {"torch.backends.cudnn.enabled", setting<&Context::userEnabledCuDNN>},
    {"torch.backends.cudnn.benchmark", setting<&Context::benchmarkCuDNN>},
    {"torch.backends.cudnn.deterministic", setting<&Context::deterministicCuDNN>},
    {"(torch.backends.cuda.matmul.fp32_precision == 'tf32')", uses_tf32<at::Float32Op::MATMUL>},
    {"(torch.backends.cudnn.conv.fp32_precision == 'tf32')", uses_tf32<at::Float32Op::CONV>},
    {"(torch.backends.cudnn.rnn.fp32_precision == 'tf32')", uses_tf32<at::Float32Op::RNN>},
    {"torch.backends.cuda.matmul.allow_fp16_accumulation",
     setting<&Context::allowFP16AccumulationCuBLAS>},
    {"torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
     sums_in_half<&Context::allowFP16ReductionCuBLAS>},
    {"torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
     sums_in_half<&Context::allowBF16ReductionCuBLAS>},
};
static_assert(std::size(kFlags) <= 16);

}  // namespace

std::span<const Flag> flags() { return kFlags; }

uint16_t flag_bits() {
  unsigned bits = 0;
  for (size_t bit = 0; bit < std::size(kFlags); ++bit) bits |= kFlags[bit].is_set() ? 1U << bit : 0;
  return static_cast<uint16_t>(bits);
}

}  // namespace firesteel::cuda
