/// The folder in which an output grows, and the renames that publish it.
///
/// A new destination appears by one rename. One that exists is changed file by file, in an order that survives a crash
/// at any point:
///
///   1. the files to be replaced move to `old`;
///   2. `old` is renamed to `replaced`, which is the point of no return;
///   3. the new files move in, those in `last` after those in `new`, and those in `pointers` at the very end.
///
/// Whoever takes the lock next undoes step 1 or completes step 3. Nothing is deleted before one of these is done.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "storage/storage.hpp"

namespace reshard {

/// One rank holds it, and the others write into its folder.
class Staging {
 public:
  /// Locks the destination against other runs, and mends what an interrupted one has left.
  Staging(Storage& storage, std::string destination, Durability durability);
  /// Removes all that was not published.
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  /// Whether an interrupted run has left the destination between two checkpoints.
  [[nodiscard]] static bool is_pending(Storage& storage, const std::string& destination);

  /// Where to write the files.
  [[nodiscard]] std::string folder() const { return inside("new"); }

  /// `last` names the staged files that tell a loader that all is there. `replaced` names files of the destination,
  /// with such markers first. `pointers` names staged files that take the place of their namesakes in one step.
  void publish(const std::vector<std::string>& last, const std::vector<std::string>& replaced,
               const std::vector<std::string>& pointers = {});

 private:
  [[nodiscard]] std::string inside(std::string_view name) const;
  void move(const std::string& from, const std::string& to, const std::string& name);
  void move_all_to_destination(const std::string& from);
  void sync_tree(const std::string& folder);
  void sync(const std::string& folder);
  void settle();

  Storage& storage_;
  std::string destination_;
  Durability durability_;
  bool destination_exists_;
  std::string root_;
  std::vector<std::string> made_parents_;  ///< Innermost first.
  std::unique_ptr<File> lock_;
};

}  // namespace reshard
