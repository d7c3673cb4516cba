/// The ranks of an MPI job, through the calls of a plug-in.
#include <algorithm>
#include <array>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "comm/launch.hpp"
#include "comm/mpi_library.hpp"

namespace reshard {
namespace {

using Handle = ReshardMpiHandle;

/// A process can use only one MPI library. It is set before the first group is made.
MpiLibrary& mpi() {
  static MpiLibrary library{};
  return library;
}

void load_once(const std::function<MpiLibrary()>& find) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (mpi().start == nullptr) mpi() = find();
}

std::string describe_failure(int code) { return fmt::format("MPI failed: {}", mpi().describe_failure(code)); }

/// It comes to this only on a borrowed communicator. The other ranks cannot be told, so it counts as shared.
void check(int code) {
  if (code != 0) throw SharedError({ErrorKind::system, "", describe_failure(code)});
}

/// After an MPI failure the ranks can agree on nothing, so the launcher has to end them.
void report_before_abort(int code) { fmt::print(stderr, "reshard: error: {}\n", describe_failure(code)); }

/// Waits for requests, and tells who is to blame if that takes too long.
class Waiter {
 public:
  void limit(Handle communicator, Seconds patience, std::function<void(const Error&)> give_up) {
    communicator_ = communicator;
    patience_ = patience;
    give_up_ = std::move(give_up);
  }

  /// MPI's own wait spins, which would take a core from the threads that move data.
  void wait(Handle& request) const {
    using namespace std::chrono_literals;
    Seconds waited{};
    auto last = Clock::now();
    while (true) {
      check(mpi().test(&request));
      if (request == mpi().no_request) return;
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
    Handle request = mpi().no_request;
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
    check(mpi().find_place(communicator_, &rank, &size));
    std::vector<Handle> sent(size);
    std::vector<Handle> heard(size);
    for (int other = 0; other < size; ++other) {
      check(mpi().expect_ping(other, communicator_, &heard[other]));
      check(mpi().start_ping(other, communicator_, &sent[other]));
    }
    for (const auto start = Clock::now(); Clock::now() - start < grace;) {
      for (Handle& request : heard) check(mpi().test(&request));
      std::this_thread::sleep_for(grace / 100);
    }
    std::vector<std::string> absent;
    for (int other = 0; other < size; ++other) {
      if (heard[other] != mpi().no_request) absent.push_back(fmt::format("rank {}", other));
    }
    if (std::ranges::find(heard, mpi().no_request) - heard.begin() != rank) std::this_thread::sleep_for(4 * grace);
    give_up_({ErrorKind::system, "",
              fmt::format("there has been no answer from {} for {} s (--stall-timeout); run the same command to resume",
                          absent.empty() ? "the network" : join(absent, ", "), patience_.count())});
  }

  Handle communicator_ = mpi().no_ranks;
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

  void start(Handle communicator) {
    // An empty buffer may be null, and MPI takes two equal pointers for a request to work in place.
    check(mpi().start_exchange(sent_.total == 0 ? &unused_.front() : from_, sent_.counts.data(), sent_.offsets.data(),
                               received_.total == 0 ? &unused_.back() : into_, received_.counts.data(),
                               received_.offsets.data(), communicator, &request_));
  }
  void wait() override { waiter_.wait(request_); }

 private:
  const Waiter& waiter_;
  char* from_;
  char* into_;
  Counts sent_;
  Counts received_;
  std::array<char, 2> unused_{};
  Handle request_ = mpi().no_request;
};

bool is_running() {
  int answer = 0;
  mpi().is_running(&answer);
  return answer != 0;
}

class MpiGroup final : public Group {
 public:
  MpiGroup(Handle ranks, bool owns_mpi) : owns_mpi_(owns_mpi) {
    check(mpi().duplicate(ranks, &communicator_));
    if (!owns_mpi) check(mpi().return_errors(communicator_));
    check(mpi().find_place(communicator_, &rank_, &size_));
    nodes_.resize(size_);
    check(mpi().find_nodes(communicator_, nodes_.data()));
  }
  MpiGroup(const MpiGroup&) = delete;
  MpiGroup& operator=(const MpiGroup&) = delete;
  ~MpiGroup() override {
    if (is_running()) mpi().release(communicator_);
    if (owns_mpi_) mpi().finish();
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
    waiter_.call(mpi().start_sum, numbers.data(), static_cast<int>(numbers.size()), communicator_);
  }

  std::vector<std::string> all_gather(std::string mine) override {
    barrier();
    const int64_t my_size = std::ssize(mine);
    std::vector<int64_t> sizes(size_);
    waiter_.call(mpi().start_gather_of_sizes, &my_size, sizes.data(), communicator_);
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
      waiter_.call(mpi().start_gather, mine.data() + std::min(done, my_size), round.counts[rank_], all.data(),
                   round.counts.data(), round.offsets.data(), communicator_);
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
    waiter_.call(mpi().start_exchange_of_sizes, sizes_out.data(), sizes_in.data(), communicator_);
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
    waiter_.call(mpi().start_minimum, &lowest, communicator_);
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
    check(mpi().broadcast(&length, sizeof length, failed, communicator_));
    bytes.resize(length);
    check(mpi().broadcast(bytes.data(), length, failed, communicator_));
    auto message = unpack<Message>(bytes);
    return {message.kind, std::move(message.path), std::move(message.problem)};
  }

  bool owns_mpi_;
  Handle communicator_ = mpi().no_ranks;
  int rank_ = 0;
  int size_ = 1;
  std::vector<int> nodes_;
  Waiter waiter_;
};

}  // namespace

std::unique_ptr<Group> borrow_ranks(int communicator) {
  load_once(mpi_library_of_caller);
  if (!is_running())
    throw usage_error("was given a communicator, but {} is not initialised; call MPI_Init first", mpi().version());
  const Handle ranks = mpi().from_fortran(communicator);
  if (ranks == mpi().no_ranks) throw usage_error("expected a communicator, found MPI_COMM_NULL");
  return std::make_unique<MpiGroup>(ranks, false);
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
  load_once([&] { return mpi_library_for(launcher); });
  check(mpi().start(report_before_abort));
  std::unique_ptr<Group> group = std::make_unique<MpiGroup>(mpi().world, true);
  if (group->size() < launcher.least_tasks) {
    throw usage_error(
        "the launcher started at least {} tasks ({}), but {} ({}) finds {}, so several would write the whole output; "
        "start "
        "reshard with the launcher of that MPI, name the launcher's library in RESHARD_LIBMPI, or give --no-mpi if "
        "this one process should work alone",
        launcher.least_tasks, launcher.evidence, mpi().version(), mpi().path, counted(group->size(), "rank"));
  }
  return group;
}

std::string mpi_library_version() {
  const bool is_found = attempt([] { load_once([] { return mpi_library_for(find_launcher()); }); });
  return is_found ? mpi().version() : "no MPI library found";
}

}  // namespace reshard
