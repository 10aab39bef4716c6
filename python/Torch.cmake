# launcher.torch._native. PyTorch's C++ changes from release to release, so each gets a build of its
# own, in a folder that launcher/torch/compat/build.py chooses.
option(LAUNCHER_BUILD_TORCH "Build launcher.torch" ON)
set(LAUNCHER_TORCH_DIRS "" CACHE STRING
    "Folders of PyTorch packages to build for, with and without CUDA; if empty, the interpreter's")
if(NOT LAUNCHER_BUILD_TORCH)
  return()
endif()

set(compat ${CMAKE_CURRENT_SOURCE_DIR}/launcher/torch/compat)
file(GLOB torch_sources CONFIGURE_DEPENDS native/torch/*/*.cpp)
list(FILTER torch_sources EXCLUDE REGEX no_gpu)
file(GLOB cuda_sources CONFIGURE_DEPENDS native/torch/compat/cuda/*.c*)
set(cpu_sources native/torch/compat/no_gpu.cpp)
set(binding_sources gates hooks live substitutes torch_module torch_recordings)
list(TRANSFORM binding_sources REPLACE "(.+)" "native/bindings/\\1.cpp")
file(GLOB proof_sources CONFIGURE_DEPENDS native/cpython/*.cpp native/proof/*.cpp)

# Most of a file's time goes to PyTorch's headers, so those of one folder are compiled as one.
foreach(source IN LISTS torch_sources cuda_sources binding_sources proof_sources)
  cmake_path(GET source PARENT_PATH parent)
  cmake_path(GET parent FILENAME group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()

# Some sources, compiled against the PyTorch in `folder`.
function(launcher_torch_objects name folder)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE native ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${name} SYSTEM PRIVATE
    ${folder}/include ${folder}/include/torch/csrc/api/include)
  target_link_libraries(${name} PRIVATE launcher::launcher)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  if(CMAKE_CXX_FLAGS_RELEASE MATCHES -O3)
    target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O2>)
  endif()
  launcher_flags(${name})
endfunction()

function(launcher_build_for_torch folder)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/version.py)
  # It refuses a PyTorch that cannot be served, in the words of the import.
  execute_process(COMMAND ${Python_EXECUTABLE} -I ${compat}/build.py ${folder}/version.py
                  OUTPUT_VARIABLE build OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_VARIABLE refusal
                  RESULT_VARIABLE is_refused)
  if(is_refused)
    message(FATAL_ERROR "${refusal}To do without launcher.torch, give pip the option "
                        "-Ccmake.define.LAUNCHER_BUILD_TORCH=OFF")
  endif()
  string(REGEX REPLACE "-[^-]+$" "" release ${build})
  set(kinds cpu)
  if(LAUNCHER_HAS_CUDA AND build MATCHES "-cu${CUDAToolkit_VERSION_MAJOR}$")
    if(NOT LAUNCHER_TORCH_DIRS)
      set(kinds "")
    endif()
    list(APPEND kinds cu${CUDAToolkit_VERSION_MAJOR})
  elseif(NOT build MATCHES "-cpu$")
    message(WARNING "No CUDA toolkit of PyTorch's version: launcher.torch is for CPU tensors only")
  endif()

  # The part that knows PyTorch and nothing of Python, and the part that knows both.
  launcher_torch_objects(torch-${release} ${folder} ${torch_sources})
  launcher_torch_objects(bindings-${release} ${folder} ${binding_sources} ${proof_sources})
  target_link_libraries(bindings-${release} PRIVATE nanobind-static)
  target_compile_definitions(bindings-${release} PRIVATE NB_DOMAIN=launcher)
  set_target_properties(bindings-${release} PROPERTIES CXX_VISIBILITY_PRESET hidden)

  foreach(kind IN LISTS kinds)
    set(name native-${release}-${kind})
    set(libraries c10 torch_cpu torch_python)
    if(kind STREQUAL "cpu")
      launcher_torch_objects(gpu-${release}-${kind} ${folder} ${cpu_sources})
    else()
      launcher_torch_objects(gpu-${release}-${kind} ${folder} ${cuda_sources})
      target_link_libraries(gpu-${release}-${kind} PUBLIC CUDA::cudart CUDA::cublas)
      list(APPEND libraries c10_cuda torch_cuda)
    endif()
    launcher_extension(${name} _native torch/builds/${release}-${kind} ../../..)
    target_link_directories(${name} PRIVATE ${folder}/lib)
    target_link_libraries(${name} PRIVATE bindings-${release} torch-${release}
                          gpu-${release}-${kind} ${libraries} ${CMAKE_DL_LIBS})
  endforeach()
endfunction()

set(folders ${LAUNCHER_TORCH_DIRS})
set(probe "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])")
# pip hides the installed packages from a build through the environment, which -E ignores.
foreach(isolation IN ITEMS "" -E)
  if(NOT folders)
    execute_process(COMMAND ${Python_EXECUTABLE} ${isolation} -c "${probe}" ERROR_QUIET
                    OUTPUT_VARIABLE folders OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
endforeach()
if(NOT folders)
  message(STATUS "No PyTorch: building the Python package without launcher.torch")
endif()
foreach(folder IN LISTS folders)
  launcher_build_for_torch(${folder})
endforeach()
