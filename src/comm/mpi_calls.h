/* All that reshard needs of MPI, in types that no implementation owns. A plug-in fills this in for one ABI. */
#pragma once

#include <stdint.h> /* NOLINT(modernize-deprecated-headers) */

/* A communicator or a request. */
typedef uint64_t ReshardMpiHandle; /* NOLINT(modernize-use-using) */

/* Those that return an int return MPI's code, which is 0 for success. Counts are of bytes unless a type is named. */
struct ReshardMpi {
  ReshardMpiHandle world;
  ReshardMpiHandle no_ranks;
  ReshardMpiHandle no_request;

  /* After a failure, `report` is called and all ranks are aborted. */
  int (*start)(void (*report)(int code));
  int (*finish)(void);
  void (*is_running)(int* answer);
  /* The texts last until the thread's next call. */
  const char* (*describe_failure)(int code);
  const char* (*describe_library)(void);

  ReshardMpiHandle (*from_fortran)(int communicator);
  int (*duplicate)(ReshardMpiHandle ranks, ReshardMpiHandle* copy);
  int (*return_errors)(ReshardMpiHandle ranks);
  int (*release)(ReshardMpiHandle ranks);
  int (*find_place)(ReshardMpiHandle ranks, int* rank, int* size);
  /* For each rank, the lowest that shares its memory. */
  int (*find_nodes)(ReshardMpiHandle ranks, int* nodes);
  int (*broadcast)(void* bytes, int count, int root, ReshardMpiHandle ranks);

  /* A request that is done becomes `no_request`. */
  int (*test)(ReshardMpiHandle* request);
  int (*start_ping)(int to, ReshardMpiHandle ranks, ReshardMpiHandle* request);
  int (*expect_ping)(int from, ReshardMpiHandle ranks, ReshardMpiHandle* request);
  int (*start_sum)(int64_t* numbers, int count, ReshardMpiHandle ranks, ReshardMpiHandle* request);
  int (*start_minimum)(int* number, ReshardMpiHandle ranks, ReshardMpiHandle* request);
  int (*start_gather_of_sizes)(const int64_t* mine, int64_t* all, ReshardMpiHandle ranks, ReshardMpiHandle* request);
  int (*start_exchange_of_sizes)(const int64_t* sent, int64_t* received, ReshardMpiHandle ranks,
                                 ReshardMpiHandle* request);
  int (*start_gather)(const void* mine, int count, void* all, const int* counts, const int* offsets,
                      ReshardMpiHandle ranks, ReshardMpiHandle* request);
  int (*start_exchange)(const void* sent, const int* sent_counts, const int* sent_offsets, void* received,
                        const int* counts, const int* offsets, ReshardMpiHandle ranks, ReshardMpiHandle* request);
};

/* The number goes up when the struct changes. */
#define RESHARD_MPI_ENTRY reshard_mpi_calls_1
#define RESHARD_MPI_ENTRY_NAME "reshard_mpi_calls_1"
