/* The only place with MPI calls. All are standard MPI-3. It is compiled once for each ABI, against that ABI's own
 * mpi.h, and links no library: the program opens that first. */
#include "../mpi_calls.h"

#include <mpi.h>
#include <stddef.h>

/* A handle is a number in some ABIs and a pointer in others. */
/* NOLINTBEGIN(performance-no-int-to-ptr) */
typedef ReshardMpiHandle Handle;
#define HANDLE_OF(object) ((Handle)(uintptr_t)(object))
#define COMMUNICATOR(handle) ((MPI_Comm)(uintptr_t)(handle))
#define GIVE_REQUEST(call)                \
  MPI_Request started = MPI_REQUEST_NULL; \
  const int code = (call);                \
  *request = HANDLE_OF(started);          \
  return code

static void (*report_failure)(int);

static void abort_all_ranks(MPI_Comm* ranks, int* code, ...) {
  (void)ranks;
  report_failure(*code);
  MPI_Abort(MPI_COMM_WORLD, 4);
}

static int start(void (*report)(int)) {
  int granted = 0;
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  report_failure = report;
  int code = MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &granted);
  if (code == MPI_SUCCESS) code = MPI_Comm_create_errhandler(abort_all_ranks, &handler);
  if (code == MPI_SUCCESS) code = MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
  return code == MPI_SUCCESS ? MPI_Errhandler_free(&handler) : code;
}

static void is_running(int* answer) {
  int has_begun = 0;
  int has_ended = 0;
  MPI_Initialized(&has_begun);
  MPI_Finalized(&has_ended);
  *answer = has_begun && !has_ended;
}

static const char* describe_failure(int code) {
  static _Thread_local char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(code, text, &length);
  return text;
}

static const char* describe_library(void) {
  static _Thread_local char text[MPI_MAX_LIBRARY_VERSION_STRING];
  int length = 0;
  MPI_Get_library_version(text, &length);
  return text;
}

static Handle from_fortran(int communicator) {
#if defined(MPI_ABI_VERSION) && MPI_ABI_VERSION > 0
  return HANDLE_OF(MPI_Comm_fromint(communicator));
#else
  return HANDLE_OF(MPI_Comm_f2c(communicator));
#endif
}

static int duplicate(Handle ranks, Handle* copy) {
  MPI_Comm made = MPI_COMM_NULL;
  const int code = MPI_Comm_dup(COMMUNICATOR(ranks), &made);
  *copy = HANDLE_OF(made);
  return code;
}

static int return_errors(Handle ranks) { return MPI_Comm_set_errhandler(COMMUNICATOR(ranks), MPI_ERRORS_RETURN); }

static int release(Handle ranks) {
  MPI_Comm communicator = COMMUNICATOR(ranks);
  return MPI_Comm_free(&communicator);
}

static int find_place(Handle ranks, int* rank, int* size) {
  const int code = MPI_Comm_rank(COMMUNICATOR(ranks), rank);
  return code == MPI_SUCCESS ? MPI_Comm_size(COMMUNICATOR(ranks), size) : code;
}

static int find_nodes(Handle ranks, int* nodes) {
  MPI_Comm node = MPI_COMM_NULL;
  int lowest = 0;
  int code = MPI_Comm_rank(COMMUNICATOR(ranks), &lowest);
  if (code == MPI_SUCCESS)
    code = MPI_Comm_split_type(COMMUNICATOR(ranks), MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  if (code == MPI_SUCCESS) code = MPI_Allreduce(MPI_IN_PLACE, &lowest, 1, MPI_INT, MPI_MIN, node);
  if (code == MPI_SUCCESS) code = MPI_Allgather(&lowest, 1, MPI_INT, nodes, 1, MPI_INT, COMMUNICATOR(ranks));
  return code == MPI_SUCCESS ? MPI_Comm_free(&node) : code;
}

static int broadcast(void* bytes, int count, int root, Handle ranks) {
  return MPI_Bcast(bytes, count, MPI_BYTE, root, COMMUNICATOR(ranks));
}

static int test(Handle* request) {
  MPI_Request own = (MPI_Request)(uintptr_t)*request;
  int done = 0;
  const int code = MPI_Test(&own, &done, MPI_STATUS_IGNORE);
  *request = HANDLE_OF(own);
  return code;
}

static int start_ping(int to, Handle ranks, Handle* request) {
  GIVE_REQUEST(MPI_Isend(NULL, 0, MPI_BYTE, to, 0, COMMUNICATOR(ranks), &started));
}

static int expect_ping(int from, Handle ranks, Handle* request) {
  GIVE_REQUEST(MPI_Irecv(NULL, 0, MPI_BYTE, from, 0, COMMUNICATOR(ranks), &started));
}

static int start_sum(int64_t* numbers, int count, Handle ranks, Handle* request) {
  GIVE_REQUEST(MPI_Iallreduce(MPI_IN_PLACE, numbers, count, MPI_INT64_T, MPI_SUM, COMMUNICATOR(ranks), &started));
}

static int start_minimum(int* number, Handle ranks, Handle* request) {
  GIVE_REQUEST(MPI_Iallreduce(MPI_IN_PLACE, number, 1, MPI_INT, MPI_MIN, COMMUNICATOR(ranks), &started));
}

static int start_gather_of_sizes(const int64_t* mine, int64_t* all, Handle ranks, Handle* request) {
  GIVE_REQUEST(MPI_Iallgather(mine, 1, MPI_INT64_T, all, 1, MPI_INT64_T, COMMUNICATOR(ranks), &started));
}

static int start_exchange_of_sizes(const int64_t* sent, int64_t* received, Handle ranks, Handle* request) {
  GIVE_REQUEST(MPI_Ialltoall(sent, 1, MPI_INT64_T, received, 1, MPI_INT64_T, COMMUNICATOR(ranks), &started));
}

static int start_gather(const void* mine, int count, void* all, const int* counts, const int* offsets, Handle ranks,
                        Handle* request) {
  GIVE_REQUEST(MPI_Iallgatherv(mine, count, MPI_BYTE, all, counts, offsets, MPI_BYTE, COMMUNICATOR(ranks), &started));
}

static int start_exchange(const void* sent, const int* sent_counts, const int* sent_offsets, void* received,
                          const int* counts, const int* offsets, Handle ranks, Handle* request) {
  GIVE_REQUEST(MPI_Ialltoallv(sent, sent_counts, sent_offsets, MPI_BYTE, received, counts, offsets, MPI_BYTE,
                              COMMUNICATOR(ranks), &started));
}

void RESHARD_MPI_ENTRY(struct ReshardMpi* calls) {
  *calls = (struct ReshardMpi){
      .world = HANDLE_OF(MPI_COMM_WORLD),
      .no_ranks = HANDLE_OF(MPI_COMM_NULL),
      .no_request = HANDLE_OF(MPI_REQUEST_NULL),
      .start = start,
      .finish = MPI_Finalize,
      .is_running = is_running,
      .describe_failure = describe_failure,
      .describe_library = describe_library,
      .from_fortran = from_fortran,
      .duplicate = duplicate,
      .return_errors = return_errors,
      .release = release,
      .find_place = find_place,
      .find_nodes = find_nodes,
      .broadcast = broadcast,
      .test = test,
      .start_ping = start_ping,
      .expect_ping = expect_ping,
      .start_sum = start_sum,
      .start_minimum = start_minimum,
      .start_gather_of_sizes = start_gather_of_sizes,
      .start_exchange_of_sizes = start_exchange_of_sizes,
      .start_gather = start_gather,
      .start_exchange = start_exchange,
  };
}
/* NOLINTEND(performance-no-int-to-ptr) */
