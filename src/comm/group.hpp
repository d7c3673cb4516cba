/// The ranks of a run. Every operation is collective: all ranks call it, in the same order, from their main thread.
///
/// Ranks fail together. Each operation begins with a roll call, which a rank that has failed attends through `fail`.
/// The operation then throws that rank's error on all the others. So an exception may leave any code, on any rank,
/// as long as it reaches `fail` or `together`.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/periodic.hpp"
#include "base/wire.hpp"

namespace reshard {

/// An error that every rank has thrown already.
class SharedError : public Error {
 public:
  explicit SharedError(const Error& error) : Error(error) {}
};

/// A bulk exchange in flight. Its buffers must outlive it; the destructor waits.
class Exchange {
 public:
  virtual ~Exchange() = default;
  virtual void wait() = 0;
};

/// One side of an exchange: a buffer that holds `sizes[r]` bytes for each rank r, back to back.
struct ExchangeBuffer {
  char* bytes = nullptr;
  std::span<const std::int64_t> sizes;
};

class Group {
 public:
  virtual ~Group() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  /// For each rank, the lowest that shares its memory and processors.
  [[nodiscard]] virtual const std::vector<int>& nodes() const = 0;
  [[nodiscard]] int ranks_on_node() const;

  /// From now on, ranks that have waited this long for others find out which those are. One of them then calls
  /// `give_up`, which has to end the process.
  virtual void limit_waiting(Seconds patience, std::function<void(const Error&)> give_up) = 0;

  virtual void barrier() = 0;
  /// Replaces each number with its sum over the ranks.
  virtual void sum(std::span<std::int64_t> numbers) = 0;
  /// Every rank's message, by rank.
  virtual std::vector<std::string> all_gather(std::string mine) = 0;
  /// Sends `messages[r]` to rank r, and returns what each rank sent here.
  virtual std::vector<std::string> all_to_all(std::vector<std::string> messages) = 0;
  /// Starts a non-blocking all-to-all of less than 2 GiB a side.
  virtual std::unique_ptr<Exchange> start_exchange(ExchangeBuffer send, ExchangeBuffer receive) = 0;

  /// Tells the other ranks of a failure here. Returns the error that all report: that of the lowest rank with one.
  virtual Error fail(const Error& error) = 0;
};

/// A group of one, which makes no MPI call.
[[nodiscard]] std::unique_ptr<Group> make_lone_group();

/// Shares the exception being handled with the other ranks, unless it came from them, and returns what all agree on.
[[nodiscard]] SharedError share_current_exception(Group& group);

/// Runs `work` on every rank. It returns on all of them, or throws the same `SharedError` on all.
template <class Work>
void together(Group& group, Work&& work) {
  try {
    std::forward<Work>(work)();
    group.barrier();
  } catch (...) {
    throw share_current_exception(group);
  }
}

/// Every rank's value, by rank.
template <class T>
[[nodiscard]] std::vector<T> gather(Group& group, const T& mine) {
  std::vector<T> values;
  for (const std::string& bytes : group.all_gather(pack(mine))) values.push_back(unpack<T>(bytes));
  return values;
}

/// Runs `work` on one rank, and gives its result to all.
template <class Work>
[[nodiscard]] auto from_rank(Group& group, int rank, Work&& work) {
  using Result = decltype(work());
  if (group.size() == 1) return std::forward<Work>(work)();
  return unpack<Result>(group.all_gather(group.rank() == rank ? pack(std::forward<Work>(work)()) : "")[rank]);
}

}  // namespace reshard
