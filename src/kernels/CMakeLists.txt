add_library(firesteel_kernels STATIC kernels.cpp)

# Builds the steps once more, in the namespace `isa` and with the given flags.
function(add_instruction_set isa)
  add_library(kernels_${isa} OBJECT kernel_set.cpp pointwise_steps.cpp product.cpp row_steps.cpp thin_product.cpp
              transfers.cpp wide_steps.cpp windows.cpp)
  target_compile_definitions(kernels_${isa} PRIVATE FIRESTEEL_ISA=${isa} FIRESTEEL_ISA_NAME="${isa}")
  # Only explicit multiply-adds are fused, so that a chain rounds where eager's ops do.
  target_compile_options(kernels_${isa} PRIVATE -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp-simd ${ARGN})
  # Weights that are mapped from a file may lie at any address, and eager reads them there. So do the
  # kernels, and the compiler must never count on an element's alignment to reach a vector's.
  target_compile_options(kernels_${isa} PRIVATE -fno-sanitize=alignment
                         $<$<CXX_COMPILER_ID:GNU>:--param=vect-max-peeling-for-alignment=0>)
  target_sources(firesteel_kernels PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()

add_instruction_set(portable -DFIRESTEEL_PORTABLE)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon)
endif()
