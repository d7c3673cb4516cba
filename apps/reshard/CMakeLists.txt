file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(reshard ${sources})
target_link_libraries(reshard PRIVATE reshard_core)

if(SKBUILD)
  install(TARGETS reshard DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
endif()
install(TARGETS reshard COMPONENT reshard)
install(FILES completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME reshard
        COMPONENT reshard)
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(TARGET reshard POST_BUILD COMMAND reshard --man --no-mpi > reshard.1 BYPRODUCTS reshard.1)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/reshard.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT reshard)
endif()
