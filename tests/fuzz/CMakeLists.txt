add_executable(fuzz targets.cpp ../support/files.cpp)
target_include_directories(fuzz PRIVATE ..)
target_link_libraries(fuzz PRIVATE reshard_pipeline)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
