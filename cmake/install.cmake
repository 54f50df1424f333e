# What `make install` installs. Its parts find each other by relative paths, so the prefix can be chosen late, or moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Sets `name` to the path that leads from one installed folder to another.
function(path_between name from to)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_${to} BASE_DIRECTORY "${CMAKE_INSTALL_FULL_${from}}" OUTPUT_VARIABLE path)
  set(${name} "${path}" PARENT_SCOPE)
endfunction()
path_between(BIN_TO_LIB BINDIR LIBDIR)
path_between(LIB_TO_INCLUDE LIBDIR INCLUDEDIR)

# dlopen() searches the library's own run path.
set_target_properties(stoker PROPERTIES VERSION ${PROJECT_VERSION} INSTALL_RPATH "$ORIGIN/stoker")
set_target_properties(command PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/${BIN_TO_LIB}")
# Else CMake reserves room for those paths with empty entries, which make the loader search the current folder.
set_target_properties(stoker command PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS stoker EXPORT stoker FILE_SET HEADERS)
install(TARGETS command)

# A toolkit stays where it is, but NVIDIA's wheels were unpacked into a checkout, which may go.
foreach(part NVRTC NVJPEG)
  if(${part}_DIR STREQUAL "${STOKER_CUDA_WHEELS}/lib")
    string(TOLOWER ${part} name)
    file(GLOB libraries "${${part}_DIR}/lib${name}.so.*" "${${part}_DIR}/lib${name}-builtins.so.*")
    install(FILES ${libraries} DESTINATION "${CMAKE_INSTALL_LIBDIR}/stoker")
  endif()
endforeach()

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/stoker")
install(EXPORT stoker NAMESPACE stoker:: FILE stoker-config.cmake DESTINATION "${package_folder}")
write_basic_package_version_file(stoker-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/stoker-config-version.cmake" DESTINATION "${package_folder}")

configure_file(cmake/stoker.pc.in stoker.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/stoker.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
