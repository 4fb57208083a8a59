cmake_minimum_required(VERSION 3.24)
project(firesteel LANGUAGES CXX)

option(FIRESTEEL_TESTS "Build the C++ unit tests" OFF)
option(FIRESTEEL_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
if(Python_SOABI MATCHES "^cpython-[0-9]+t" OR Python_VERSION VERSION_GREATER_EQUAL 3.15)
  message(FATAL_ERROR "firesteel needs CPython 3.11 to 3.14 with the GIL, but this is ${Python_SOABI}.")
endif()
find_package(Threads REQUIRED)
include(cmake/Torch.cmake)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-psabi)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports these wrongly inside std::string and c10::SmallVector.
  add_compile_options(-Wno-array-bounds -Wno-restrict -Wno-stringop-overflow -Wno-stringop-overread
                      -Wno-maybe-uninitialized)
else()
  # A loop that calls the C library stays scalar, whatever its pragma asks.
  add_compile_options(-Wno-pass-failed)
endif()
if(FIRESTEEL_WERROR)
  add_compile_options(-Werror)
endif()
include_directories(src)

function(sources_of result)
  list(TRANSFORM ARGN REPLACE "(.+)" "src/\\1/*.cpp")
  file(GLOB found CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${found} PARENT_SCOPE)
endfunction()

add_subdirectory(src/cpu/simd)

# The rooms that know tensors and no Python.
sources_of(tensor_sources graph ops ops/families passes autodiff plan runtime cpu cuda)
add_library(firesteel_tensors STATIC ${tensor_sources})
# No OpenMP: a second runtime beside torch's crashes. cpu/threads.cpp borrows torch's threads.
target_link_libraries(firesteel_tensors PUBLIC firesteel_simd torch_core Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(firesteel_tensors PRIVATE <ATen/core/Tensor.h> <ATen/core/dispatch/Dispatcher.h>)

# The text that generated kernels start with, as strings.
foreach(name prelude sums)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/cuda/${name}.cuh)
  file(READ src/cuda/${name}.cuh text)
  file(CONFIGURE OUTPUT embedded/cuda/${name}.cuh.inc CONTENT "R\"cuda(@text@)cuda\"\n" @ONLY)
endforeach()
set_source_files_properties(src/cuda/source.cpp src/cuda/sums.cpp PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/embedded)

if(FIRESTEEL_TESTS)
  add_subdirectory(tests/cpp)
endif()

# The rooms that know Python. Only a few of their files see torch's headers.
sources_of(python_sources python bytecode policy bridge trace recorder interpreter interpreter/substitutes report replay bindings)
sources_of(bridge_sources bridge recorder)
foreach(name trace/plan_cache trace/program trace/size_history interpreter/custom_backward report/export_program report/export_for_symbols bindings/cuda_setup)
  list(APPEND bridge_sources ${PROJECT_SOURCE_DIR}/src/${name}.cpp)
endforeach()
list(REMOVE_ITEM python_sources ${bridge_sources})

add_library(firesteel_bridge OBJECT ${bridge_sources})
target_link_libraries(firesteel_bridge PUBLIC firesteel_tensors Python::Module ${TORCH_torch_python})
target_precompile_headers(firesteel_bridge PRIVATE <torch/csrc/autograd/python_variable.h> <ATen/core/dispatch/Dispatcher.h>)

Python_add_library(_native MODULE WITH_SOABI ${python_sources})
target_link_libraries(_native PRIVATE firesteel_bridge)
target_precompile_headers(_native PRIVATE <Python.h> <algorithm> <deque> <memory> <optional> <span> <string> <unordered_map> <vector>)
# The package imports torch first, which loads its libraries.
set_target_properties(_native PROPERTIES SKIP_BUILD_RPATH ON)
install(TARGETS _native DESTINATION firesteel)

# The package compares this with the running torch before it loads the extension.
file(CONFIGURE OUTPUT built_for.txt CONTENT "${TORCH_VERSION}\n")
install(FILES ${PROJECT_BINARY_DIR}/built_for.txt DESTINATION firesteel)
