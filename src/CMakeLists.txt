add_library(reshard_core STATIC)
add_library(reshard_api SHARED)
set_target_properties(reshard_core reshard_api PROPERTIES UNITY_BUILD_MODE GROUP POSITION_INDEPENDENT_CODE ON
                      CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(reshard_core PUBLIC reshard_settings)
reshard_precompile(reshard_core)

reshard_layer(base PUBLIC ${RESHARD_FMT} Threads::Threads PRIVATE PkgConfig::ISAL PkgConfig::XXHASH ZLIB::ZLIB)
reshard_layer(model USES base PUBLIC Boost::headers)
reshard_layer(storage USES base model)
reshard_layer(codec USES base model storage
              PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB PkgConfig::ARCHIVE PkgConfig::YAML PkgConfig::ZSTD)
reshard_layer(bucket USES base model storage codec PRIVATE ${bucket_libraries})
reshard_layer(comm USES base PRIVATE ${CMAKE_DL_LIBS})
reshard_layer(source USES base model storage codec comm)
reshard_layer(trainer USES base)
reshard_layer(plan USES base model)
reshard_layer(kernels USES base model)
reshard_layer(pytorch USES base model storage codec source trainer kernels)
reshard_layer(transform USES base model kernels storage codec source trainer pytorch)
reshard_layer(family USES base model codec source pytorch transform)
reshard_layer(compute USES base model kernels pytorch transform family)
reshard_layer(formats USES base model storage codec source trainer pytorch transform family PRIVATE ${hdf5_libraries})
reshard_layer(run USES base model storage codec comm source plan kernels)
reshard_layer(pipeline USES base model storage codec bucket comm source trainer pytorch family formats transform compute
              kernels plan run)
reshard_layer(commands USES base model storage codec comm source pytorch family formats transform pipeline)
reshard_layer(api USES base model codec comm pipeline commands PRIVATE reshard_core TARGET reshard_api)

# Each unit parses the same headers and instantiates the same templates, which costs as much as 700 lines of our own.
# Units of up to 4,000 lines keep that share small, and still keep several cores busy.
reshard_unit(foundation base model storage comm source trainer)
reshard_unit(engine plan kernels run bucket)
reshard_unit(models transform family)
reshard_unit(megatron formats/megatron formats/meta formats/hf)
reshard_unit(ranks formats/verl formats/per_rank formats/orbax compute)
reshard_unit(deepspeed formats/shared formats/deepspeed formats/dcp formats/composer)

set_target_properties(reshard_api PROPERTIES OUTPUT_NAME reshard EXPORT_NAME reshard)
target_compile_features(reshard_api INTERFACE cxx_std_20)
set_target_properties(reshard_api PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
file(RELATIVE_PATH plugins_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_PREFIX}/lib/reshard)
reshard_finds_plugins(reshard_api ${plugins_from_library})

list(JOIN mpi_abis " " listed_abis)
set_source_files_properties(comm/mpi_library.cpp PROPERTIES COMPILE_DEFINITIONS
                            "RESHARD_MPI_ABIS=\"${listed_abis}\";RESHARD_MPI_BUILT_WITH=\"${mpi_built_with}\"")
foreach(abi ${mpi_abis})
  add_dependencies(reshard_core reshard_mpi_${abi})
endforeach()

# The program looks for the NCCL plug-in in the same place whether it is installed or not.
target_compile_definitions(reshard_core PRIVATE RESHARD_PLUGINS_FROM_PROGRAM="../lib/reshard")
if(TARGET nccl_headers)
  add_library(reshard_nccl MODULE comm/plugin/nccl_link.cpp)
  target_link_libraries(reshard_nccl PRIVATE reshard_settings nccl_headers CUDA::cudart ${NCCL_LIBRARY})
  install(TARGETS reshard_nccl DESTINATION lib/reshard COMPONENT nccl)
endif()

# The families and the built-in rules are compiled in, as the rows of three arrays.
foreach(folder architectures data sets)
  file(GLOB files CONFIGURE_DEPENDS family/${folder}/*.json)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(rows "")
  foreach(path ${files})
    cmake_path(GET path STEM LAST_ONLY name)
    file(READ ${path} json)
    string(APPEND rows "BuiltIn{\"${name}\", R\"json(${json})json\"sv},\n")
  endforeach()
  file(CONFIGURE OUTPUT generated/family_${folder}.inc CONTENT "@rows@" @ONLY)
endforeach()
# Alone, so that a change of data compiles nothing else.
set_source_files_properties(family/built_in.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(reshard_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

# These loops are written for the vectoriser, which g++ turns fully on only at this level. Nothing looks at the flags
# for floating-point exceptions, so it may compute both sides of a choice.
file(GLOB kernels kernels/*.cpp)
set_source_files_properties(${kernels} run/tally.cpp
                            PROPERTIES COMPILE_OPTIONS "-fno-trapping-math;$<$<NOT:$<CONFIG:Debug>>:-O3>"
                            SKIP_UNITY_BUILD_INCLUSION ON)
