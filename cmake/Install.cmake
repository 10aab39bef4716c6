# What `cmake --install` and CPack give. A wheel's contents are in python/CMakeLists.txt.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/launcher)
file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
# The CUDA toolkit is seldom on the loader's path, so its folder is remembered.
set_target_properties(launcher launcherd launcherctl PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(launcherd launcherctl PROPERTIES INSTALL_RPATH $ORIGIN/${to_libraries})

install(TARGETS launcher EXPORT launcher)
install(TARGETS launcherd launcherctl)
install(DIRECTORY include/launcher TYPE INCLUDE)

set(client_headers ${CMAKE_INSTALL_INCLUDEDIR}/launcher-client)
set_target_properties(launcher_client PROPERTIES EXPORT_NAME client)
set_target_properties(launcher_protocol PROPERTIES EXPORT_NAME protocol)
install(TARGETS launcher_client launcher_protocol EXPORT launcher
        INCLUDES DESTINATION ${client_headers})
install(DIRECTORY ipc/client ipc/protocol ipc/socket DESTINATION ${client_headers}/ipc
        FILES_MATCHING PATTERN *.hpp)

install(EXPORT launcher NAMESPACE launcher:: FILE launcher-targets.cmake
        DESTINATION ${package_folder})
install(FILES cmake/launcher-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(launcher-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/launcher-config-version.cmake DESTINATION ${package_folder})

foreach(program IN ITEMS launcherctl launcherd)
  install(FILES tools/completion/launcher.bash RENAME ${program}
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endforeach()
install(FILES CHANGELOG.md LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY examples TYPE DOC USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE
        REGEX "examples/CMakeLists.txt$" EXCLUDE)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The launcher maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Makes small GPU work fast")
set(CPACK_PACKAGE_DESCRIPTION "A daemon, its command line and a C++20 library.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
include(CPack)
