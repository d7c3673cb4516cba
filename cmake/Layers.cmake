# reshard_layer(NAME [USES layer...] [PUBLIC library...] [PRIVATE library...] [TARGET target])
#
# Adds all that lies under src/NAME but a plug-in to the target, which is reshard_core by default. Its files may include
# only their own headers and those of the layers in USES: scripts/check_layers.py reads these calls and holds the code
# to them.
#
# A folder with an absent.cpp is optional, under the switch RESHARD_<FOLDER>, or RESHARD_<FOLDER>S. Either that file is
# compiled, or all its others. A row.cpp is compiled in both cases.
function(reshard_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "TARGET" "USES;PUBLIC;PRIVATE")
  if(NOT layer_TARGET)
    set(layer_TARGET reshard_core)
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/src/${name}/plugin/")
  file(GLOB_RECURSE stand_ins ${name}/absent.cpp)
  foreach(stand_in ${stand_ins})
    cmake_path(GET stand_in PARENT_PATH folder)
    cmake_path(GET folder FILENAME part)
    string(TOUPPER ${part} part)
    file(GLOB unwanted ${folder}/*.cpp)
    list(REMOVE_ITEM unwanted ${stand_in} ${folder}/row.cpp)
    if(RESHARD_${part} OR RESHARD_${part}S)
      set(unwanted ${stand_in})
    endif()
    list(REMOVE_ITEM sources ${unwanted})
  endforeach()
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
  target_sources(${layer_TARGET} PRIVATE ${sources})
  target_link_libraries(${layer_TARGET} PUBLIC ${layer_PUBLIC} PRIVATE ${layer_PRIVATE})
endfunction()

# reshard_unit(NAME folder...)
#
# Compiles these folders of src/ as one unit, where CMAKE_UNITY_BUILD is on. The rest of a layer is a unit of its own.
function(reshard_unit name)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB_RECURSE sources ${ARGN})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
endfunction()
