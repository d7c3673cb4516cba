/// Moves a run's files into a destination one by one, in an order that survives a crash at any point:
///
///   1. the files to be replaced move to the run's `old`, markers first;
///   2. the file `replaced` appears, which is the point of no return. It lists the names that come last;
///   3. the files of the run's `new` move in, with the markers and the manifest at the end.
///
/// Whoever takes the lock next undoes step 1 or completes step 3. Nothing is deleted before one of these is done, and
/// no move ever lands on a file that exists.
#pragma once

#include "storage/storage.hpp"

namespace reshard {

class Replacement {
 public:
  Replacement(Storage& storage, std::string run_folder, std::string destination, Durability durability)
      : storage_(storage), run_(std::move(run_folder)), destination_(std::move(destination)), durability_(durability) {}

  void carry_out(const std::vector<std::string>& replaced, const std::vector<std::string>& last);
  [[nodiscard]] bool is_under_way() const;
  /// Leaves the destination with one whole checkpoint or with none.
  void settle();

 private:
  [[nodiscard]] std::string inside(std::string_view name) const;
  void complete();
  void check_free(const std::string& to, const std::vector<std::string>& names) const;
  void make_folder_like(const std::string& from, const std::string& to, const std::string& name);
  void move(const std::string& from, const std::string& to, const std::vector<std::string>& names);
  void move_all(const std::string& from, const std::string& to, const std::vector<std::string>& last = {});

  Storage& storage_;
  std::string run_;
  std::string destination_;
  Durability durability_;
};

/// Makes the names in a folder durable, if that is wanted; and those of all the folders under it.
void sync_names(Storage& storage, const std::string& folder, Durability durability);
void sync_names_under(Storage& storage, const std::string& folder, Durability durability);

}  // namespace reshard
