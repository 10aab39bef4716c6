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
file(GLOB torch_sources CONFIGURE_DEPENDS native/torch/*/*.cpp)
list(FILTER torch_sources EXCLUDE REGEX no_gpu)
add_library(launcher_pytorch STATIC ${torch_sources})
target_include_directories(launcher_pytorch PUBLIC native PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(launcher_pytorch SYSTEM PUBLIC
  ${LAUNCHER_TORCH_DIR}/include ${LAUNCHER_TORCH_DIR}/include/torch/csrc/api/include)
target_link_directories(launcher_pytorch PUBLIC ${LAUNCHER_TORCH_DIR}/lib)
target_link_libraries(launcher_pytorch PUBLIC launcher::launcher c10 torch_cpu)
target_compile_options(launcher_pytorch PRIVATE $<$<CONFIG:Release>:-O2>)
target_precompile_headers(launcher_pytorch PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:<ATen/core/dispatch/Dispatcher.h$<ANGLE-R>>"
  "$<$<COMPILE_LANGUAGE:CXX>:<ATen/core/Tensor.h$<ANGLE-R>>")
launcher_flags(launcher_pytorch)

file(STRINGS ${LAUNCHER_TORCH_DIR}/version.py torch_cuda
     REGEX "^cuda.*['\"]${CUDAToolkit_VERSION_MAJOR}\\.")
if(LAUNCHER_HAS_CUDA AND torch_cuda)
  file(GLOB gpu_sources CONFIGURE_DEPENDS native/torch/compat/cuda/*.c*)
  target_sources(launcher_pytorch PRIVATE ${gpu_sources})
  target_link_libraries(launcher_pytorch PUBLIC c10_cuda torch_cuda CUDA::cudart CUDA::cublas)
else()
  message(STATUS "No CUDA toolkit of PyTorch's version: launcher.torch is for CPU tensors only")
  target_sources(launcher_pytorch PRIVATE native/torch/compat/no_gpu.cpp)
endif()

file(GLOB proof_sources CONFIGURE_DEPENDS native/proof/*.cpp)
set(bindings gates hooks live substitutes torch_module torch_recordings)
list(TRANSFORM bindings REPLACE "(.+)" "native/bindings/\\1.cpp")
launcher_extension(_native torch .. ${bindings} ${proof_sources})
target_link_libraries(_native PRIVATE launcher_pytorch torch_python ${CMAKE_DL_LIBS})
