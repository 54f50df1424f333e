# The Python package. It can be imported from this build folder, and scikit-build-core makes the wheel of it.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
Python_add_library(extension MODULE USE_SABI 3.11 WITH_SOABI ${sources} ../src/cli/folder_search.c)
set_target_properties(extension PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY stoker)
target_include_directories(extension PRIVATE ../src)
target_link_libraries(extension PRIVATE stoker)

file(GLOB modules CONFIGURE_DEPENDS stoker/*.py stoker/*.pyi stoker/py.typed)
add_custom_target(python_package ALL VERBATIM COMMAND ${CMAKE_COMMAND} -E copy_if_different ${modules} stoker)
add_dependencies(python_package extension)

if(SKBUILD)
  # dlopen() searches the library's own run path, which leads to NVIDIA's wheels in the same site-packages.
  set_target_properties(stoker PROPERTIES INSTALL_RPATH "$ORIGIN/../../nvidia/cu13/lib")
  set_target_properties(command PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
  set_target_properties(extension PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS stoker LIBRARY DESTINATION stoker/lib NAMELINK_SKIP FILE_SET HEADERS DESTINATION stoker/include)
  install(TARGETS command DESTINATION stoker/bin)
  install(TARGETS extension DESTINATION stoker)
  install(FILES ${modules} DESTINATION stoker)
  install(FILES _stoker_command.py DESTINATION .)
endif()
