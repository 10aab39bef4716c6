# launcher.torch._native, built for the PyTorch that the interpreter has, if it has one.
set(LAUNCHER_TORCH_SERIES 2.11)
set(probe "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])")
# pip hides the installed packages from a build through the environment, which -E ignores.
foreach(isolation IN ITEMS "" -E)
  if(NOT LAUNCHER_TORCH_DIR)
    execute_process(COMMAND ${Python_EXECUTABLE} ${isolation} -c "${probe}" ERROR_QUIET
                    OUTPUT_VARIABLE LAUNCHER_TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
endforeach()
if(NOT LAUNCHER_TORCH_DIR)
  message(STATUS "No PyTorch: building the Python package without launcher.torch")
  return()
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${LAUNCHER_TORCH_DIR}/version.py)
file(STRINGS ${LAUNCHER_TORCH_DIR}/version.py torch_version REGEX "^__version__")
string(REGEX REPLACE ".*['\"](.+)['\"].*" "\\1" torch_version "${torch_version}")
if(NOT torch_version MATCHES "^${LAUNCHER_TORCH_SERIES}\\.")
  message(WARNING "launcher.torch needs PyTorch ${LAUNCHER_TORCH_SERIES}, not ${torch_version}: "
                  "building the Python package without it")
  return()
endif()
file(CONFIGURE OUTPUT ${package}/torch/built_for.txt CONTENT "${torch_version}\n")
install(FILES ${package}/torch/built_for.txt DESTINATION launcher/torch
        COMPONENT python EXCLUDE_FROM_ALL)

# The part that knows PyTorch and nothing of Python.
add_library(launcher_pytorch STATIC
  native/torch/copies.cpp native/torch/guards.cpp native/torch/lowering.cpp
  native/torch/operator.cpp native/torch/program.cpp native/torch/results.cpp
  native/torch/workspaces.cpp)
target_include_directories(launcher_pytorch PUBLIC native)
target_include_directories(launcher_pytorch SYSTEM PUBLIC
  ${LAUNCHER_TORCH_DIR}/include ${LAUNCHER_TORCH_DIR}/include/torch/csrc/api/include)
target_link_directories(launcher_pytorch PUBLIC ${LAUNCHER_TORCH_DIR}/lib)
target_link_libraries(launcher_pytorch PUBLIC launcher::launcher c10 torch_cpu)
target_compile_options(launcher_pytorch PRIVATE $<$<CONFIG:Release>:-O2>)
launcher_flags(launcher_pytorch)

file(STRINGS ${LAUNCHER_TORCH_DIR}/version.py torch_cuda
     REGEX "^cuda.*['\"]${CUDAToolkit_VERSION_MAJOR}\\.")
if(LAUNCHER_HAS_CUDA AND torch_cuda)
  target_sources(launcher_pytorch PRIVATE
    native/torch/cuda/blas_workspace.cpp native/torch/cuda/gpu.cpp
    native/torch/cuda/interceptor.cpp)
  target_link_libraries(launcher_pytorch PUBLIC c10_cuda torch_cuda CUDA::cudart CUDA::cublas)
else()
  message(STATUS "No CUDA toolkit of PyTorch's version: launcher.torch is for CPU tensors only")
  target_sources(launcher_pytorch PRIVATE native/torch/no_gpu.cpp)
endif()

launcher_extension(_native torch .. native/bindings/torch_accumulate.cpp native/bindings/torch_autograd.cpp
                   native/bindings/torch_module.cpp native/bindings/torch_trace.cpp
                   native/bindings/watch.cpp)
target_link_libraries(_native PRIVATE launcher_pytorch torch_python)
