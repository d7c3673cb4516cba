# The package is put together in the build folder too, so that the tests can import it from there.
# The module has its own copy of the library and exports one symbol, so nothing in it can meet torch's C++ runtime.
add_library(reshard_python MODULE core.cpp $<TARGET_OBJECTS:reshard_api>)
target_link_libraries(reshard_python PRIVATE reshard_core Python::Module)
target_compile_definitions(reshard_python PRIVATE Py_LIMITED_API=0x030A0000)
target_link_options(reshard_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(reshard_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/reshard)
reshard_finds_plugins(reshard_python lib/reshard)
file(GLOB modules CONFIGURE_DEPENDS reshard/*.py)
foreach(module ${modules})
  cmake_path(GET module FILENAME name)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/reshard)
  file(CREATE_LINK ${module} ${CMAKE_CURRENT_BINARY_DIR}/reshard/${name} SYMBOLIC)
endforeach()
if(SKBUILD)
  install(TARGETS reshard_python DESTINATION reshard COMPONENT python)
  install(FILES _reshard_command.py DESTINATION . COMPONENT python)
endif()
