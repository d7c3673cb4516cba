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
if(fmt_VERSION VERSION_GREATER_EQUAL 11)
  # Its core.h no longer has fmt::format. With earlier versions that header is much the lighter one.
  target_compile_options(reshard_settings INTERFACE "SHELL:-include fmt/format.h")
endif()
if(RESHARD_SANITIZERS)
  target_compile_options(reshard_settings INTERFACE
    -fsanitize=${RESHARD_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_compile_definitions(reshard_settings INTERFACE _GLIBCXX_ASSERTIONS)
  target_link_options(reshard_settings INTERFACE -fsanitize=${RESHARD_SANITIZERS})
endif()

# reshard_layer(NAME [USES layer...] [PUBLIC library...] [PRIVATE library...] [SHARED])
#
# Makes the library reshard_NAME from all that lies under src/NAME but a plug-in. Its files may include only their own
# headers and those of the layers in USES: scripts/check_layers.py reads these calls and holds the code to them.
#
# A folder with an absent.cpp is optional, under the switch RESHARD_<FOLDER>, or RESHARD_<FOLDER>S. Either that file is
# compiled, or all its others.
function(reshard_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "SHARED" "" "USES;PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/src/${name}/plugin/")
  file(GLOB_RECURSE stand_ins ${name}/absent.cpp)
  foreach(stand_in ${stand_ins})
    cmake_path(GET stand_in PARENT_PATH folder)
    cmake_path(GET folder FILENAME part)
    string(TOUPPER ${part} part)
    file(GLOB unwanted ${folder}/*.cpp)
    list(REMOVE_ITEM unwanted ${stand_in})
    if(RESHARD_${part} OR RESHARD_${part}S)
      set(unwanted ${stand_in})
    endif()
    list(REMOVE_ITEM sources ${unwanted})
  endforeach()
  list(TRANSFORM layer_USES PREPEND reshard_)
  # With CMAKE_UNITY_BUILD, each folder is one unit, so a file's own names must be unique in its folder.
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  if(layer_SHARED)
    add_library(reshard_${name} SHARED ${sources})
    target_link_libraries(reshard_${name} PRIVATE reshard_settings ${layer_USES} ${layer_PRIVATE})
  else()
    add_library(reshard_${name} STATIC ${sources})
    target_link_libraries(reshard_${name} PUBLIC reshard_settings ${layer_USES} ${layer_PUBLIC} PRIVATE ${layer_PRIVATE})
  endif()
  set_target_properties(reshard_${name} PROPERTIES UNITY_BUILD_MODE GROUP)
  set_target_properties(reshard_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                        VISIBILITY_INLINES_HIDDEN ON)
endfunction()
