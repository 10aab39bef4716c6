# Only launcher::client needs fmt.
find_package(fmt QUIET)
include("${CMAKE_CURRENT_LIST_DIR}/launcher-targets.cmake")
