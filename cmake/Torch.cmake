# Asks the installed torch for its paths: find_package(Torch) wants a CUDA toolkit with a CUDA wheel.
execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/installed_torch.py OUTPUT_VARIABLE torch_facts)
if(NOT torch_facts)
  message(FATAL_ERROR "firesteel builds against the torch that is installed, and found none. Install torch "
                      "first. An installer other than pip also needs its flag --no-build-isolation.")
endif()
list(POP_FRONT torch_facts PYTHON_PREFIX TORCH_ROOT TORCH_VERSION TORCH_CXX11_ABI)
if(TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "firesteel needs torch 2.11 or later, but torch ${TORCH_VERSION} is installed.")
endif()

foreach(name c10 torch_cpu torch_python)
  find_library(TORCH_${name} ${name} HINTS ${TORCH_ROOT}/lib REQUIRED NO_CACHE)
endforeach()

# conda keeps the headers with the environment's others.
find_path(TORCH_HEADERS ATen/ATen.h HINTS ${TORCH_ROOT}/include ${PYTHON_PREFIX}/include REQUIRED NO_CACHE NO_DEFAULT_PATH)

add_library(torch_core INTERFACE)
target_include_directories(torch_core SYSTEM INTERFACE ${TORCH_HEADERS})
target_compile_definitions(torch_core INTERFACE AT_PER_OPERATOR_HEADERS _GLIBCXX_USE_CXX11_ABI=${TORCH_CXX11_ABI})
target_link_libraries(torch_core INTERFACE ${TORCH_torch_cpu} ${TORCH_c10})
