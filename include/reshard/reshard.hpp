/// reshard as a library. docs/api/cpp.md is its guide.
///
/// It never exits, prints, catches a signal or initialises MPI. Every failure is a `reshard::Error`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "reshard/error.hpp"

#pragma GCC visibility push(default)

namespace reshard {

/// The options of the command line, without their dashes: `{{"shards", "48"}, {"overwrite", ""}}`.
using Options = std::multimap<std::string, std::string>;

/// An MPI communicator. `reshard/mpi.hpp` makes one, so that this header does without `mpi.h`.
struct Communicator {
  int fortran_handle = 0;
};

/// How a call runs.
struct Control {
  /// With one, the call is collective, and returns or throws alike on all its ranks. MPI is called from the calling
  /// thread alone.
  std::optional<Communicator> communicator;
  /// Called now and then on the calling thread, with the bytes of all ranks together.
  std::function<void(std::int64_t done_bytes, std::int64_t total_bytes)> progress;
  /// Asked often, from any thread. Once it is true on some rank, the call throws an error of the kind `stopped`.
  std::function<bool()> should_stop;
};

struct Report {
  bool ok = true;                  ///< False if `verify` or `compare` has found a fault.
  std::string text;                ///< What the command would print.
  std::string json;                ///< And with `--json`.
  std::vector<std::string> notes;  ///< What was guessed, dropped or could not be checked.
};

/// The commands of the same names. `compare` is `verify` with two checkpoints.
Report inspect(const std::string& source, const Options& options = {}, const Control& control = {});
Report convert(const std::string& source, const std::string& destination, const Options& options = {},
               const Control& control = {});
[[nodiscard]] Report verify(const std::string& source, const Options& options = {}, const Control& control = {});
[[nodiscard]] Report compare(const std::string& a, const std::string& b, const Options& options = {},
                             const Control& control = {});

/// The command `average`, and `verify --average`.
Report average(const std::vector<std::string>& sources, const std::string& destination, const Options& options = {},
               const Control& control = {});
[[nodiscard]] Report verify_average(const std::vector<std::string>& sources, const std::string& mean,
                                    const Options& options = {}, const Control& control = {});

struct TensorInfo {
  std::string name;   ///< For optimizer state, the parameter's.
  std::string slot;   ///< For optimizer state, `exp_avg`, `step` and so on; otherwise empty.
  std::string dtype;  ///< As torch names it: `float32`, `bfloat16`.
  std::vector<std::int64_t> shape;
  std::string tied_to;  ///< The earlier tensor that this is another name for, if any.

  /// "name" or "name.slot".
  [[nodiscard]] std::string key() const { return slot.empty() ? name : name + "." + slot; }
};

/// Throws for a name that is no dtype's.
[[nodiscard]] std::int64_t bytes_per_element(const std::string& dtype);

/// An open checkpoint, of any format. Only opening is collective, and several threads may read at once.
class Reader {
 public:
  /// Reads metadata only. It takes the options for the source, the selection, resources and buckets.
  explicit Reader(const std::string& source, const Options& options = {}, const Control& control = {});

  [[nodiscard]] std::string format() const;
  [[nodiscard]] std::optional<std::int64_t> step() const;
  /// The model's, and then the optimizer's.
  [[nodiscard]] const std::vector<TensorInfo>& tensors() const;
  /// Null if there is no such key.
  [[nodiscard]] const TensorInfo* find(const std::string& key) const;

  /// Reads a box of a tensor in row-major order. `into` must have just its size. A stored checksum is checked if the
  /// box covers all of its bytes.
  void read(const std::string& key, const std::vector<std::int64_t>& origin, const std::vector<std::int64_t>& shape,
            std::span<std::byte> into) const;
  /// From the source's files, by this rank, metadata included.
  [[nodiscard]] std::int64_t bytes_read() const;

  /// A pickle of `{"param_groups": [...], "state": {...}}`. Entries that hold tensors or objects are left out, so
  /// loading it runs no code.
  [[nodiscard]] std::string plain_state() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// What `save` writes.
struct Contents {
  struct Entry {
    TensorInfo info;
    std::span<const std::byte> bytes;  ///< In row-major order. A tied weight needs none.
  };

  std::vector<Entry> tensors;
  /// JSON in the form of torch's `param_groups`, with names in `params`. By default, one group without options.
  std::string param_groups;
  std::optional<std::int64_t> step;
};

/// Writes tensors from this process's memory in any format. It takes the options of `convert`, but no communicator.
Report save(const Contents& contents, const std::string& destination, const Options& options = {},
            const Control& control = {});

}  // namespace reshard

#pragma GCC visibility pop
