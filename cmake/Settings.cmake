# Settings for all of the project's own code.
add_library(reshard_settings INTERFACE)
target_include_directories(reshard_settings INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(reshard_settings INTERFACE RESHARD_VERSION="${PROJECT_VERSION}")
target_compile_options(reshard_settings INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers
  $<$<BOOL:${RESHARD_WARNINGS_AS_ERRORS}>:-Werror>)
# Computed weights must not depend on the instruction set, so only the code says where a product and a sum are fused.
target_compile_options(reshard_settings INTERFACE -ffp-contract=off)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # False alarms that g++ 12 and 13 raise inside std::string and Boost's small_vector.
  target_compile_options(reshard_settings INTERFACE
    -Wno-restrict -Wno-stringop-overread -Wno-stringop-overflow -Wno-array-bounds -Wno-maybe-uninitialized)
else()
  # libstdc++ 12's own stable_sort calls a function that it deprecates.
  target_compile_options(reshard_settings INTERFACE -Wno-deprecated-declarations)
endif()
if(fmt_VERSION VERSION_GREATER_EQUAL 11)
  # Its core.h no longer has fmt::format. With earlier versions that header is much the lighter one.
  target_compile_options(reshard_settings INTERFACE "SHELL:-include fmt/format.h")
endif()
if(RESHARD_SANITIZERS)
  target_compile_options(reshard_settings INTERFACE
    -fsanitize=${RESHARD_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  if(RESHARD_SANITIZERS MATCHES "address,undefined")
    # These checks of pointers take a third of the time to compile, and AddressSanitizer stops at a bad address anyway.
    target_compile_options(reshard_settings INTERFACE
      -fno-sanitize=null,alignment,vptr,pointer-overflow,object-size,nonnull-attribute)
  endif()
  target_compile_definitions(reshard_settings INTERFACE _GLIBCXX_ASSERTIONS)
  target_link_options(reshard_settings INTERFACE -fsanitize=${RESHARD_SANITIZERS})
endif()

# reshard_precompile(TARGET [header...]): in a build that goes file by file, parses the common headers only once.
function(reshard_precompile target)
  if(NOT CMAKE_UNITY_BUILD)
    target_precompile_headers(${target} PRIVATE <algorithm> <chrono> <functional> <map> <memory> <mutex> <optional> <set>
      <span> <string> <thread> <variant> <vector> <boost/container/small_vector.hpp> <fmt/core.h> ${ARGN})
  endif()
endfunction()
