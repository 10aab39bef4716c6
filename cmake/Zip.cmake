# Makes the target launcher_zip if libzip is there. Debian's CMake package for it cannot be loaded
# without its command-line tools.
find_path(ZIP_INCLUDE_DIR zip.h)
find_library(ZIP_LIBRARY zip)
if(ZIP_INCLUDE_DIR AND ZIP_LIBRARY)
  add_library(launcher_zip UNKNOWN IMPORTED GLOBAL)
  set_target_properties(launcher_zip PROPERTIES IMPORTED_LOCATION ${ZIP_LIBRARY}
                                                INTERFACE_INCLUDE_DIRECTORIES ${ZIP_INCLUDE_DIR})
endif()
