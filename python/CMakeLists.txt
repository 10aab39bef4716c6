# The Python package. After a build, ${PROJECT_BINARY_DIR}/python holds an importable copy.
if(Python_SOABI MATCHES "^cpython-[0-9]+t")
  message(FATAL_ERROR "launcher needs a Python with the GIL, and this one is free-threaded")
endif()
if(NOT nanobind_ROOT)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/launcher)
file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
     launcher/*.py launcher/*.pyi launcher/py.typed)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${CMAKE_CURRENT_BINARY_DIR}/${source}
       SYMBOLIC)
endforeach()
add_custom_target(launcher_python)

# In a wheel, these lead from the package's top to its own libraries, and to CUDA's as PyTorch
# installs them.
set(library_folders lib ../nvidia/cu13/lib)

# The extension `module` in `folder` of the package. `to_top` leads from there to the package's top.
function(launcher_extension name module folder to_top)
  nanobind_add_module(${name} NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN launcher ${ARGN})
  target_include_directories(${name} PRIVATE native)
  target_link_libraries(${name} PRIVATE launcher::launcher)
  launcher_flags(${name})
  list(TRANSFORM library_folders PREPEND $ORIGIN/${to_top}/)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${module}
                                           LIBRARY_OUTPUT_DIRECTORY ${package}/${folder}
                                           INSTALL_RPATH "${library_folders}"
                                           INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(launcher_python ${name})
  install(TARGETS ${name} DESTINATION launcher/${folder} COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

launcher_extension(_core _core . . native/bindings/arrays.cpp native/bindings/core_module.cpp)
target_link_libraries(_core PRIVATE launcher_client)
include(Torch.cmake)

if(SKBUILD)
  # A wheel cannot hold the links that a versioned library needs.
  set_property(TARGET launcher PROPERTY VERSION)
  set_property(TARGET launcher PROPERTY SOVERSION)
  list(TRANSFORM library_folders PREPEND $ORIGIN/../)
  set_target_properties(launcher launcherctl launcherd PROPERTIES
                        INSTALL_RPATH "${library_folders}" INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS launcher DESTINATION launcher/lib COMPONENT python)
  foreach(program IN ITEMS launcherctl launcherd)
    add_dependencies(launcher_python ${program})
    install(TARGETS ${program} DESTINATION launcher/bin COMPONENT python)
    install(PROGRAMS program.py RENAME ${program} DESTINATION ${SKBUILD_SCRIPTS_DIR}
            COMPONENT python)
  endforeach()
endif()
