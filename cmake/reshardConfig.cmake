# find_package(reshard [COMPONENTS torch]) defines reshard::reshard, and on request reshard::torch.
include(${CMAKE_CURRENT_LIST_DIR}/reshardTargets.cmake)

if("torch" IN_LIST reshard_FIND_COMPONENTS AND NOT TARGET torch)
  find_package(Torch QUIET)
endif()
if(TARGET torch)
  set(reshard_torch_FOUND TRUE)
  if(NOT TARGET reshard::torch)
    add_library(reshard::torch INTERFACE IMPORTED)
    target_link_libraries(reshard::torch INTERFACE reshard::reshard torch)
  endif()
endif()

foreach(reshard_component ${reshard_FIND_COMPONENTS})
  if(reshard_FIND_REQUIRED_${reshard_component} AND NOT reshard_${reshard_component}_FOUND)
    set(reshard_FOUND FALSE)
    set(reshard_NOT_FOUND_MESSAGE
        "'${reshard_component}' is missing. The one component is torch; for that, add libtorch to CMAKE_PREFIX_PATH.")
  endif()
endforeach()
