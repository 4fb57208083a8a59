add_library(firesteel_simd STATIC routines.cpp)
# For SLEEF, which libtorch exports.
target_link_libraries(firesteel_simd INTERFACE torch_core)

# Builds the routines once more, in the namespace `isa` and with the given flags.
function(add_instruction_set isa)
  add_library(simd_${isa} OBJECT routine_set.cpp pairs.cpp pointwise_routines.cpp product.cpp row_routines.cpp
              small_products.cpp thin_product.cpp transfers.cpp wide_product.cpp wide_routines.cpp windows.cpp
              winograd.cpp nibbles.cpp twister.cpp)
  target_compile_definitions(simd_${isa} PRIVATE FIRESTEEL_ISA=${isa} FIRESTEEL_ISA_NAME="${isa}")
  # Only explicit multiply-adds are fused, so that a chain rounds where eager's ops do.
  target_compile_options(simd_${isa} PRIVATE -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp-simd ${ARGN})
  # Weights that are mapped from a file may lie at any address, and eager reads them there. So do the
  # routines, and the compiler must never count on an element's alignment to reach a vector's.
  target_compile_options(simd_${isa} PRIVATE -fno-sanitize=alignment
                         $<$<CXX_COMPILER_ID:GNU>:--param=vect-max-peeling-for-alignment=0>)
  target_sources(firesteel_simd PRIVATE $<TARGET_OBJECTS:simd_${isa}>)
endfunction()

add_instruction_set(portable -DFIRESTEEL_PORTABLE)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon)
endif()
