reshard_layer(base PUBLIC fmt::fmt Threads::Threads PRIVATE PkgConfig::ISAL PkgConfig::XXHASH ZLIB::ZLIB)
reshard_layer(model USES base PUBLIC Boost::headers)
reshard_layer(storage USES base model)
reshard_layer(codec USES base model storage
              PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB PkgConfig::ARCHIVE PkgConfig::YAML PkgConfig::ZSTD)
reshard_layer(bucket USES base model storage codec PRIVATE ${bucket_libraries})
reshard_layer(comm USES base PRIVATE MPI::MPI_CXX ${CMAKE_DL_LIBS})
reshard_layer(source USES base model storage codec comm)
reshard_layer(pytorch USES base model storage codec source)
reshard_layer(transform USES base model storage codec source pytorch)
reshard_layer(formats USES base model storage codec source pytorch transform PRIVATE ${hdf5_libraries})
reshard_layer(plan USES base model)
reshard_layer(kernels USES base model)
reshard_layer(run USES base model storage codec comm source plan kernels)
reshard_layer(pipeline USES base model storage codec bucket comm source pytorch formats transform plan run)
reshard_layer(commands USES base model storage codec comm source formats transform pipeline PRIVATE Boost::program_options)
reshard_layer(api USES base model codec comm pipeline commands SHARED)

set_target_properties(reshard_api PROPERTIES OUTPUT_NAME reshard EXPORT_NAME reshard)
target_compile_features(reshard_api INTERFACE cxx_std_20)
if(NOT SKBUILD) # A wheel holds no links.
  set_target_properties(reshard_api PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endif()

# The program looks for its plug-ins in the same place whether it is installed or not.
target_compile_definitions(reshard_comm PRIVATE RESHARD_PLUGINS_FROM_PROGRAM="../lib/reshard")
if(TARGET nccl_headers)
  add_library(reshard_nccl MODULE comm/plugin/nccl_link.cpp)
  target_link_libraries(reshard_nccl PRIVATE reshard_settings nccl_headers CUDA::cudart ${NCCL_LIBRARY})
  install(TARGETS reshard_nccl DESTINATION lib/reshard COMPONENT nccl)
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
set_source_files_properties(kernels/cast.cpp kernels/plane.cpp run/tally.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)
