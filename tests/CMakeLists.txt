find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
set(RESHARD_CORPUS ${PROJECT_SOURCE_DIR}/../shared/corpus CACHE PATH "More cases like those in tests/data")

# Open MPI does not free all that it allocates, so leaks are looked for only in runs without it.
set(without_leak_check ASAN_OPTIONS=detect_leaks=0)

# One mpirun that ends removes the folder that another is just making, so each test gets its own.
set(session_in OMPI_MCA_orte_tmpdir_base=${CMAKE_CURRENT_BINARY_DIR}/sessions)

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${sources})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC reshard_core GTest::gmock rapidcheck)
# Optimising the tests themselves would double the time to build them, and gain nothing.
target_compile_options(test_support PUBLIC -O0)

file(GLOB sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${sources})
target_link_libraries(unit_tests PRIVATE test_support GTest::gtest_main)
target_compile_definitions(unit_tests PRIVATE RESHARD_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
set_target_properties(unit_tests PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
reshard_precompile(unit_tests <gmock/gmock.h> <rapidcheck.h>)
add_test(NAME unit COMMAND unit_tests --gtest_brief=1)
set_tests_properties(unit PROPERTIES LABELS unit)

if(CMAKE_CROSSCOMPILING) # The other tests need MPI and Python for that processor.
  return()
endif()
find_package(MPI 3.0 REQUIRED COMPONENTS CXX)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter) # With the packages of tests/requirements.txt.

# The plug-in's own code, over a stand-in for CUDA and NCCL.
if(TARGET nccl_headers)
  add_library(nccl_stand_in MODULE mpi/stand_in/nccl.cpp ../src/comm/plugin/nccl_link.cpp)
  target_link_libraries(nccl_stand_in PRIVATE reshard_settings nccl_headers MPI::MPI_CXX)
  set(with_stand_in RESHARD_NCCL_PLUGIN=$<TARGET_FILE:nccl_stand_in>)
endif()

add_executable(api_tests api/api_test.cpp)
target_link_libraries(api_tests PRIVATE reshard_api reshard_settings MPI::MPI_CXX GTest::gmock_main)
target_compile_options(api_tests PRIVATE -O0)
add_test(NAME api COMMAND api_tests --gtest_brief=1)
set_tests_properties(api PROPERTIES LABELS api)

# Preloaded into the program: to count its allocations, to show it stripes, and to fail or kill it at a chosen call.
add_library(stripe_shim MODULE support/shim/stripes.cpp)
add_library(allocation_shim MODULE support/shim/allocations.cpp)
add_library(fault_shim MODULE support/shim/faults.cpp)
target_link_libraries(fault_shim PRIVATE ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS mpi/*.cpp)
add_executable(mpi_tests ${sources})
target_link_libraries(mpi_tests PRIVATE test_support)
foreach(ranks 1 2 3 5)
  add_test(NAME mpi.${ranks}
           COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:mpi_tests> --gtest_brief=1)
  set_tests_properties(mpi.${ranks} PROPERTIES LABELS mpi TIMEOUT 600
                       ENVIRONMENT "${session_in}/mpi.${ranks};${without_leak_check};${with_stand_in}")
endforeach()

# The C++ program of each release, against today's headers and library.
file(GLOB programs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/released released/*/program.cpp)
foreach(program ${programs})
  cmake_path(GET program PARENT_PATH release)
  add_executable(released_${release} released/${program})
  target_link_libraries(released_${release} PRIVATE reshard_api reshard_settings MPI::MPI_CXX)
  target_compile_options(released_${release} PRIVATE -O0)
endforeach()

set(with_package PYTHONPATH=${PROJECT_BINARY_DIR}/python)

# These take minutes, so they start first. CTest would learn that only from an earlier run.
set(longest frameworks.megatron buckets.network_faults buckets.transfers faults.kills faults.failures packages.pip)

# Each Python file is one test, labelled with its folder. It gets a process of its own, since frameworks patch torch and
# each other, and a loader must be judged with its default settings.
file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.py)
foreach(script ${scripts})
  string(REGEX REPLACE "^(.*)/test_(.*)\\.py$" "\\1.\\2" name ${script})
  cmake_path(GET script PARENT_PATH label)
  if((label STREQUAL "corpus" AND NOT EXISTS ${RESHARD_CORPUS}) OR (name STREQUAL "cluster.nccl" AND NOT with_stand_in)
     OR label STREQUAL "gpu" OR (label STREQUAL "lean" AND NOT RESHARD_SANITIZERS STREQUAL "thread"))
    continue()
  endif()
  add_test(NAME ${name} COMMAND ${Python_EXECUTABLE} -m pytest -q tests/${script}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 1200
                       ENVIRONMENT "${session_in}/${name};RESHARD=$<TARGET_FILE:reshard>;RESHARD_CORPUS=${RESHARD_CORPUS};${with_package}")
  if(name IN_LIST longest)
    set_tests_properties(${name} PROPERTIES COST 1000)
  endif()
endforeach()
