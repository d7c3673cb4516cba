foreach(name hollow_llama plan_as_one_rank)
  add_executable(${name} EXCLUDE_FROM_ALL scale/${name}.cpp)
  target_link_libraries(${name} PRIVATE reshard_core)
endforeach()
