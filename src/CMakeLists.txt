reshard_layer(base PUBLIC fmt::fmt Threads::Threads PRIVATE PkgConfig::ISAL PkgConfig::XXHASH ZLIB::ZLIB)
reshard_layer(model USES base PUBLIC Boost::headers)
reshard_layer(storage USES base model)
reshard_layer(codec USES base model storage
              PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB PkgConfig::ARCHIVE PkgConfig::YAML PkgConfig::ZSTD)
reshard_layer(bucket USES base model storage codec PRIVATE CURL::libcurl OpenSSL::Crypto pugixml::pugixml)
reshard_layer(comm USES base PRIVATE MPI::MPI_CXX ${CMAKE_DL_LIBS})
reshard_layer(source USES base model storage codec comm)
reshard_layer(pytorch USES base model storage codec source)
reshard_layer(transform USES base model storage codec source pytorch)
reshard_layer(formats USES base model storage codec source pytorch transform PRIVATE HDF5::HDF5)
reshard_layer(plan USES base model)
reshard_layer(run USES base model storage codec comm source plan)
reshard_layer(pipeline USES base model storage codec bucket comm source pytorch formats transform plan run)

# The program looks for its plug-ins in the same place whether it is installed or not.
target_compile_definitions(reshard_comm PRIVATE RESHARD_PLUGINS_FROM_PROGRAM="../lib/reshard")
if(TARGET nccl_headers)
  add_library(reshard_nccl MODULE comm/plugin/nccl_link.cpp)
  target_link_libraries(reshard_nccl PRIVATE reshard_settings nccl_headers CUDA::cudart ${NCCL_LIBRARY})
  set_target_properties(reshard_nccl PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS reshard_nccl DESTINATION lib/reshard)
endif()

# The built-in split rules are compiled in, as the rows of an array.
file(GLOB rule_sets CONFIGURE_DEPENDS transform/rules/sets/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${rule_sets})
foreach(path ${rule_sets})
  cmake_path(GET path STEM name)
  file(READ ${path} json)
  string(APPEND rows "BuiltIn{\"${name}\", R\"json(${json})json\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/built_in_rules.inc CONTENT "@rows@" @ONLY)
target_include_directories(reshard_transform PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

# These loops are written for the vectoriser, which g++ turns fully on only at this level.
set_source_files_properties(run/cast.cpp run/tally.cpp PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)
