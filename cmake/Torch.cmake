# Asks the installed torch for its paths: find_package(Torch) wants a CUDA toolkit with a CUDA wheel.
execute_process(
  COMMAND ${Python_EXECUTABLE} -W ignore -c
          "import torch; print(torch.__path__[0], torch.__version__, int(torch.compiled_with_cxx11_abi()), sep=';', end='')"
  OUTPUT_VARIABLE torch_facts
  RESULT_VARIABLE torch_missing)
if(torch_missing)
  message(FATAL_ERROR "firesteel builds against the torch that is installed, and found none. "
                      "Install torch, then build with: pip install --no-build-isolation .")
endif()
list(POP_FRONT torch_facts TORCH_ROOT TORCH_VERSION TORCH_CXX11_ABI)

foreach(name c10 torch_cpu torch_python)
  find_library(TORCH_${name} ${name} HINTS ${TORCH_ROOT}/lib REQUIRED NO_CACHE)
endforeach()

add_library(torch_core INTERFACE)
target_include_directories(torch_core SYSTEM INTERFACE ${TORCH_ROOT}/include)
target_compile_definitions(torch_core INTERFACE AT_PER_OPERATOR_HEADERS _GLIBCXX_USE_CXX11_ABI=${TORCH_CXX11_ABI})
target_link_libraries(torch_core INTERFACE ${TORCH_torch_cpu} ${TORCH_c10})
