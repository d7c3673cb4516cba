# The package is put together in the build folder too, so that the tests can import it from there.
pybind11_add_module(reshard_python NO_EXTRAS core.cpp)
target_link_libraries(reshard_python PRIVATE reshard_api reshard_settings)
set_target_properties(reshard_python PROPERTIES OUTPUT_NAME _core INSTALL_RPATH $ORIGIN
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/reshard)
file(GLOB modules CONFIGURE_DEPENDS reshard/*.py)
foreach(module ${modules})
  cmake_path(GET module FILENAME name)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/reshard)
  file(CREATE_LINK ${module} ${CMAKE_CURRENT_BINARY_DIR}/reshard/${name} SYMBOLIC)
endforeach()
if(SKBUILD)
  install(TARGETS reshard_python reshard_api DESTINATION reshard COMPONENT python)
endif()
