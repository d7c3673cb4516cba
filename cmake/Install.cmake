# The CMake package, and the .deb and the tarball that `cpack` makes. The NCCL plug-in and the Python module are components
# of their own, which those two leave out.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/reshard)

install(TARGETS reshard_api EXPORT reshard COMPONENT reshard INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT reshard NAMESPACE reshard:: FILE reshardTargets.cmake DESTINATION ${package_folder} COMPONENT reshard)
write_basic_package_version_file(reshardConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/reshardConfig.cmake ${PROJECT_BINARY_DIR}/reshardConfigVersion.cmake
        DESTINATION ${package_folder} COMPONENT reshard)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT reshard)
install(DIRECTORY slurm DESTINATION ${CMAKE_INSTALL_DATADIR}/reshard USE_SOURCE_PERMISSIONS COMPONENT reshard)
if(SKBUILD)
  install(DIRECTORY slurm DESTINATION ${SKBUILD_DATA_DIR}/share/reshard USE_SOURCE_PERMISSIONS COMPONENT python)
endif()
install(DIRECTORY docs TYPE DOC COMPONENT reshard)
install(FILES README.md LICENSE TYPE DOC COMPONENT reshard)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "The reshard authors")
set(CPACK_PACKAGE_DESCRIPTION "One MPI program that rewrites a checkpoint for another world size or framework.")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} reshard reshard /)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "mpi-default-bin")
include(CPack)
