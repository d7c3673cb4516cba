# Settings for all of the project's own code.
add_library(reshard_settings INTERFACE)
target_include_directories(reshard_settings INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(reshard_settings INTERFACE RESHARD_VERSION="${PROJECT_VERSION}")
target_compile_options(reshard_settings INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers
  $<$<BOOL:${RESHARD_WARNINGS_AS_ERRORS}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # False alarms that g++ 12 and 13 raise inside std::string and Boost's small_vector.
  target_compile_options(reshard_settings INTERFACE
    -Wno-restrict -Wno-stringop-overread -Wno-stringop-overflow -Wno-array-bounds -Wno-maybe-uninitialized)
else()
  # libstdc++ 12's own stable_sort calls a function that it deprecates.
  target_compile_options(reshard_settings INTERFACE -Wno-deprecated-declarations)
endif()
if(RESHARD_SANITIZERS)
  target_compile_options(reshard_settings INTERFACE
    -fsanitize=${RESHARD_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_compile_definitions(reshard_settings INTERFACE _GLIBCXX_ASSERTIONS)
  target_link_options(reshard_settings INTERFACE -fsanitize=${RESHARD_SANITIZERS})
endif()

# reshard_layer(NAME [USES layer...] [PUBLIC library...] [PRIVATE library...])
#
# Makes the library reshard_NAME from all that lies under src/NAME but a plug-in. Its files may include only their own
# headers and those of the layers in USES: scripts/check_layers.py reads these calls and holds the code to them.
function(reshard_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/src/${name}/plugin/")
  list(TRANSFORM layer_USES PREPEND reshard_)
  add_library(reshard_${name} STATIC ${sources})
  target_link_libraries(reshard_${name} PUBLIC reshard_settings ${layer_USES} ${layer_PUBLIC} PRIVATE ${layer_PRIVATE})
endfunction()
