# The parsers above the codecs are taken singly, which spares CI two thirds of an instrumented build.
set(parsers bucket/http bucket/profile bucket/xml formats/hdf5/description run/journal_codec run/ledger run/progress
            transform/naming transform/reshape transform/rules/rules)
list(TRANSFORM parsers REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0.cpp")
add_executable(fuzz targets.cpp ../support/files.cpp ${parsers})
target_include_directories(fuzz PRIVATE .. ${PROJECT_BINARY_DIR}/src/generated)
target_link_libraries(fuzz PRIVATE reshard_codec CURL::libcurl pugixml::pugixml)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
