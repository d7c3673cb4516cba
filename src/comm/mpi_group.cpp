/// The only place with MPI calls. All are standard MPI-3.
#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>
#include <thread>
#include <utility>

#include <mpi.h>

#include "base/arithmetic.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "comm/launch.hpp"
#include "comm/launcher.hpp"

namespace reshard {
namespace {

std::string describe_failure(int code) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return fmt::format("MPI failed: {}", text.data());
}

/// It comes to this only on a borrowed communicator. The other ranks cannot be told, so it counts as shared.
void check(int code) {
  if (code != MPI_SUCCESS) throw SharedError({ErrorKind::system, "", describe_failure(code)});
}

/// After an MPI failure the ranks can agree on nothing, so the launcher has to end them.
void abort_all_ranks(MPI_Comm* /*communicator*/, int* code, ...) {
  fmt::print(stderr, "reshard: error: {}\n", describe_failure(*code));
  MPI_Abort(MPI_COMM_WORLD, 4);
}

/// Waits for requests, and tells who is to blame if that takes too long.
class Waiter {
 public:
  void limit(MPI_Comm communicator, Seconds patience, std::function<void(const Error&)> give_up) {
    communicator_ = communicator;
    patience_ = patience;
    give_up_ = std::move(give_up);
  }

  /// MPI's own wait spins, which would take a core from the threads that move data.
  void wait(MPI_Request& request) const {
    using namespace std::chrono_literals;
    Seconds waited{};
    auto last = Clock::now();
    for (int done = 0;;) {
      check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
      if (done != 0) return;
      // A long gap means that the job was suspended, which is no stall.
      const auto before = std::exchange(last, Clock::now());
      waited += std::min<Seconds>(last - before, 100ms);
      if (give_up_ && waited > patience_ + grace) name_the_absent();
      if (waited < 2ms) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(waited < 20ms ? 20us : 500us);
      }
    }
  }

  /// Makes a non-blocking call, whose last argument is the request, and waits for it.
  template <class Call, class... Arguments>
  void call(Call start, Arguments... arguments) const {
    MPI_Request request = MPI_REQUEST_NULL;
    check(start(arguments..., &request));
    wait(request);
  }

 private:
  using Clock = std::chrono::steady_clock;
  /// A rank that is stuck on a file knows more than the others, so it should speak first.
  static constexpr Seconds grace{1.5};

  /// Each rank that waits tells all the others so, and the lowest of them speaks.
  void name_the_absent() const {
    int rank = 0;
    int size = 0;
    check(MPI_Comm_rank(communicator_, &rank));
    check(MPI_Comm_size(communicator_, &size));
    std::vector<MPI_Request> sent(size);
    std::vector<MPI_Request> heard(size);
    for (int other = 0; other < size; ++other) {
      check(MPI_Irecv(nullptr, 0, MPI_BYTE, other, 0, communicator_, &heard[other]));
      check(MPI_Isend(nullptr, 0, MPI_BYTE, other, 0, communicator_, &sent[other]));
    }
    for (const auto start = Clock::now(); Clock::now() - start < grace;) {
      int done = 0;
      for (MPI_Request& request : heard) check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
      std::this_thread::sleep_for(grace / 100);
    }
    std::vector<std::string> absent;
    for (int other = 0; other < size; ++other) {
      if (heard[other] != MPI_REQUEST_NULL) absent.push_back(fmt::format("rank {}", other));
    }
    if (std::ranges::find(heard, MPI_REQUEST_NULL) - heard.begin() != rank) std::this_thread::sleep_for(4 * grace);
    give_up_({ErrorKind::system, "",
              fmt::format("there has been no answer from {} for {} s (--stall-timeout); run the same command to resume",
                          absent.empty() ? "the network" : join(absent, ", "), patience_.count())});
  }

  MPI_Comm communicator_ = MPI_COMM_NULL;
  Seconds patience_{};
  std::function<void(const Error&)> give_up_;
};

/// Sizes as MPI takes them. This is the one place where they narrow.
struct Counts {
  explicit Counts(std::span<const int64_t> sizes) {
    for (const int64_t size : sizes) {
      ensure(std::in_range<int>(total + size), "an MPI exchange of less than 2 GiB");
      counts.push_back(static_cast<int>(size));
      offsets.push_back(static_cast<int>(total));
      total += size;
    }
  }

  [[nodiscard]] std::string_view part(std::string_view all, int rank) const {
    return all.substr(offsets[rank], counts[rank]);
  }

  std::vector<int> counts;
  std::vector<int> offsets;
  int64_t total = 0;
};

class MpiExchange final : public Exchange {
 public:
  MpiExchange(const Waiter& waiter, ExchangeBuffer send, ExchangeBuffer receive)
      : waiter_(waiter), from_(send.bytes), into_(receive.bytes), sent_(send.sizes), received_(receive.sizes) {}
  MpiExchange(const MpiExchange&) = delete;
  MpiExchange& operator=(const MpiExchange&) = delete;
  ~MpiExchange() override {
    attempt([&] { waiter_.wait(request_); });
  }

  void start(MPI_Comm communicator) {
    // An empty buffer may be null, and MPI takes two equal pointers for a request to work in place.
    check(MPI_Ialltoallv(sent_.total == 0 ? &unused_.front() : from_, sent_.counts.data(), sent_.offsets.data(),
                         MPI_BYTE, received_.total == 0 ? &unused_.back() : into_, received_.counts.data(),
                         received_.offsets.data(), MPI_BYTE, communicator, &request_));
  }
  void wait() override { waiter_.wait(request_); }

 private:
  const Waiter& waiter_;
  char* from_;
  char* into_;
  Counts sent_;
  Counts received_;
  std::array<char, 2> unused_{};
  MPI_Request request_ = MPI_REQUEST_NULL;
};

bool is_running() {
  int has_begun = 0;
  int has_ended = 0;
  MPI_Initialized(&has_begun);
  MPI_Finalized(&has_ended);
  return has_begun != 0 && has_ended == 0;
}

class MpiGroup final : public Group {
 public:
  MpiGroup(MPI_Comm ranks, bool owns_mpi) : owns_mpi_(owns_mpi) {
    check(MPI_Comm_dup(ranks, &communicator_));
    if (!owns_mpi) check(MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(communicator_, &rank_));
    check(MPI_Comm_size(communicator_, &size_));
    MPI_Comm node = MPI_COMM_NULL;
    check(MPI_Comm_split_type(communicator_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    int lowest = 0;
    check(MPI_Allreduce(&rank_, &lowest, 1, MPI_INT, MPI_MIN, node));
    nodes_.resize(size_);
    check(MPI_Allgather(&lowest, 1, MPI_INT, nodes_.data(), 1, MPI_INT, communicator_));
    check(MPI_Comm_free(&node));
  }
  MpiGroup(const MpiGroup&) = delete;
  MpiGroup& operator=(const MpiGroup&) = delete;
  ~MpiGroup() override {
    if (is_running()) MPI_Comm_free(&communicator_);
    if (owns_mpi_) MPI_Finalize();
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  [[nodiscard]] const std::vector<int>& nodes() const override { return nodes_; }

  void limit_waiting(Seconds patience, std::function<void(const Error&)> give_up) override {
    waiter_.limit(communicator_, patience, std::move(give_up));
  }

  void barrier() override {
    if (const int failed = roll_call(false); failed != size_) throw SharedError(error_of(failed, nullptr));
  }

  void sum(std::span<int64_t> numbers) override {
    barrier();
    waiter_.call(MPI_Iallreduce, MPI_IN_PLACE, numbers.data(), static_cast<int>(numbers.size()), MPI_INT64_T, MPI_SUM,
                 communicator_);
  }

  std::vector<std::string> all_gather(std::string mine) override {
    barrier();
    const int64_t my_size = std::ssize(mine);
    std::vector<int64_t> sizes(size_);
    waiter_.call(MPI_Iallgather, &my_size, 1, MPI_INT64_T, sizes.data(), 1, MPI_INT64_T, communicator_);
    std::vector<std::string> messages(size_);
    // In rounds, so that the counts fit MPI and the buffer stays small beside the messages.
    const int64_t quota = std::max<int64_t>(64 * mib / size_, 1);
    for (int64_t done = 0; done < std::ranges::max(sizes); done += quota) {
      std::vector<int64_t> portions;
      for (const int64_t size : sizes) portions.push_back(std::clamp<int64_t>(size - done, 0, quota));
      const Counts round(portions);
      std::string all(round.total, '\0');
      for (int r = 0; r < size_; ++r) messages[r].reserve(sizes[r]);
      barrier();
      waiter_.call(MPI_Iallgatherv, mine.data() + std::min(done, my_size), round.counts[rank_], MPI_BYTE, all.data(),
                   round.counts.data(), round.offsets.data(), MPI_BYTE, communicator_);
      for (int r = 0; r < size_; ++r) messages[r] += round.part(all, r);
    }
    return messages;
  }

  std::vector<std::string> all_to_all(std::vector<std::string> messages) override {
    std::vector<int64_t> sizes_out;
    for (const std::string& message : messages) sizes_out.push_back(std::ssize(message));
    std::string out = join(messages, "");
    std::vector<int64_t> sizes_in(size_);
    barrier();
    waiter_.call(MPI_Ialltoall, sizes_out.data(), 1, MPI_INT64_T, sizes_in.data(), 1, MPI_INT64_T, communicator_);
    const Counts received(sizes_in);
    std::string in(received.total, '\0');
    start_exchange({out.data(), sizes_out}, {in.data(), sizes_in})->wait();
    for (int r = 0; r < size_; ++r) messages[r] = received.part(in, r);
    return messages;
  }

  std::unique_ptr<Exchange> start_exchange(ExchangeBuffer send, ExchangeBuffer receive) override {
    auto exchange = std::make_unique<MpiExchange>(waiter_, send, receive);
    barrier();
    exchange->start(communicator_);
    return exchange;
  }

  Error fail(const Error& error) override { return error_of(roll_call(true), &error); }

 private:
  /// The lowest rank that has failed, or the number of ranks.
  int roll_call(bool failed) {
    int lowest = failed ? rank_ : size_;
    waiter_.call(MPI_Iallreduce, MPI_IN_PLACE, &lowest, 1, MPI_INT, MPI_MIN, communicator_);
    return lowest;
  }

  Error error_of(int failed, const Error* mine) {
    struct Message {
      ErrorKind kind{};
      std::string path;
      std::string problem;
      auto fields() { return std::tie(kind, path, problem); }
    };
    std::string bytes = mine == nullptr ? "" : pack(Message{mine->kind(), mine->path(), mine->problem()});
    int length = static_cast<int>(bytes.size());
    check(MPI_Bcast(&length, 1, MPI_INT, failed, communicator_));
    bytes.resize(length);
    check(MPI_Bcast(bytes.data(), length, MPI_BYTE, failed, communicator_));
    auto message = unpack<Message>(bytes);
    return {message.kind, std::move(message.path), std::move(message.problem)};
  }

  bool owns_mpi_;
  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  std::vector<int> nodes_;
  Waiter waiter_;
};

std::unique_ptr<Group> start_mpi() {
  int granted = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &granted));
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  check(MPI_Comm_create_errhandler(abort_all_ranks, &handler));
  check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler));
  check(MPI_Errhandler_free(&handler));
  return std::make_unique<MpiGroup>(MPI_COMM_WORLD, true);
}

}  // namespace

std::unique_ptr<Group> borrow_ranks(int communicator) {
  if (!is_running()) {
    throw usage_error(
        "was given a communicator, but {} is not initialised; call MPI_Init first, with that same library",
        mpi_library_version());
  }
  if (MPI_Comm_f2c(communicator) == MPI_COMM_NULL) throw usage_error("expected a communicator, found MPI_COMM_NULL");
  return std::make_unique<MpiGroup>(MPI_Comm_f2c(communicator), false);
}

std::unique_ptr<Group> join_launched_ranks(bool insists) {
  const Launcher launcher = find_launcher();
  if (!insists && !launcher.offers_mpi && launcher.least_tasks > 1) {
    throw usage_error(
        "srun started {} tasks without MPI support, and each would write the whole output; use srun --mpi=pmix or "
        "your site's type, or --no-mpi if this one process should work alone",
        launcher.least_tasks);
  }
  if (!insists && (!launcher.offers_mpi || launcher.is_alone)) return make_lone_group();
  std::unique_ptr<Group> group = start_mpi();
  if (group->size() < launcher.least_tasks) {
    throw usage_error(
        "the launcher started at least {} tasks ({}), but {} finds {}, so several would write the whole output; start "
        "reshard with the launcher of that MPI, or give --no-mpi if this one process should work alone",
        launcher.least_tasks, launcher.evidence, mpi_library_version(), counted(group->size(), "rank"));
  }
  return group;
}

std::string mpi_library_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string_view all(text.data());
  return replace_all(all.substr(0, all.find_first_of(",\n")), "\t", " ");
}

}  // namespace reshard
