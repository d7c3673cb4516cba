/// One thread's cursors into made bytes. A stream can only go forward, so it pays to keep a cursor for each place that
/// is being read.
#pragma once

#include <list>

#include "model/record.hpp"

namespace reshard {

class CursorCache {
 public:
  explicit CursorCache(const Catalog& catalog) : catalog_(catalog) {}

  void make(FileId file, int64_t offset, std::span<char> into, const Maker::Read& read);

 private:
  struct Entry {
    FileId file;
    std::unique_ptr<Maker::Cursor> cursor;
  };

  const Catalog& catalog_;
  std::list<Entry> entries_;  ///< The most recently used first.
  int64_t held_bytes_ = 0;
};

}  // namespace reshard
