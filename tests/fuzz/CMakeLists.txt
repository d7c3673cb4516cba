# It takes the layers up to the codecs, and the parsers above them singly, which spares CI two thirds of an instrumented
# build.
set(layers base model storage codec)
set(parsers bucket/http bucket/ini bucket/xml formats/hdf5/description run/journal_codec run/reading_log run/progress
            kernels/cast kernels/isa transform/computed transform/multiplied transform/naming transform/reshape
            transform/rules/pattern transform/rules/rules transform/rules/sizes transform/rules/step_parser
            transform/rules/steps)
list(TRANSFORM layers REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0/*.cpp")
list(TRANSFORM parsers REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0.cpp")
file(GLOB below CONFIGURE_DEPENDS ${layers})
add_executable(fuzz targets.cpp ../support/files.cpp ${below} ${parsers})
set_source_files_properties(${below} PROPERTIES UNITY_GROUP layers)
set_source_files_properties(${parsers} PROPERTIES UNITY_GROUP parsers)
set_target_properties(fuzz PROPERTIES UNITY_BUILD_MODE GROUP)
target_include_directories(fuzz PRIVATE .. ${PROJECT_BINARY_DIR}/src/generated)
target_link_libraries(fuzz PRIVATE $<TARGET_PROPERTY:reshard_core,LINK_LIBRARIES>)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
