reshard_layer(base PUBLIC fmt::fmt Threads::Threads PRIVATE PkgConfig::ISAL PkgConfig::XXHASH ZLIB::ZLIB)
reshard_layer(model USES base PUBLIC Boost::headers)
reshard_layer(storage USES base model)
reshard_layer(codec USES base model storage
              PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB PkgConfig::ARCHIVE PkgConfig::YAML PkgConfig::ZSTD)
reshard_layer(comm USES base PRIVATE MPI::MPI_CXX)
reshard_layer(source USES base model storage codec comm)
reshard_layer(pytorch USES base model storage codec source)
reshard_layer(transform USES base model storage codec source pytorch)
reshard_layer(formats USES base model storage codec source pytorch transform)
reshard_layer(plan USES base model)
reshard_layer(run USES base model storage codec comm source plan)
reshard_layer(pipeline USES base model storage codec comm source pytorch formats transform plan run)

# The cast loops are written for the vectoriser, which g++ turns fully on only at this level.
set_source_files_properties(run/cast.cpp PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)
