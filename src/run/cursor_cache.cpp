#include "run/cursor_cache.hpp"

namespace reshard {
namespace {

/// Enough for the streams of eight column chunks, which one block may need together.
constexpr int64_t cursors_budget_bytes = 24 * mib;

}  // namespace

void CursorCache::make(FileId file, int64_t offset, std::span<char> into, const Maker::Read& read) {
  const Maker& maker = catalog_.maker_of(file);
  auto nearest = entries_.end();
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->file != file || entry->cursor->reach().begin > offset) continue;
    if (nearest == entries_.end() || entry->cursor->reach().begin > nearest->cursor->reach().begin) nearest = entry;
  }
  // It leaves the list while it works, since its inputs may be made too.
  std::unique_ptr<Maker::Cursor> cursor = nearest == entries_.end() ? maker.start() : std::move(nearest->cursor);
  if (nearest != entries_.end()) {
    entries_.erase(nearest);
    held_bytes_ -= maker.cursor_bytes();
  }
  const int64_t budget = std::max(cursors_budget_bytes, maker.read_side_by_side() * maker.cursor_bytes());
  for (; !entries_.empty() && held_bytes_ + maker.cursor_bytes() > budget; entries_.pop_back())
    held_bytes_ -= catalog_.maker_of(entries_.back().file).cursor_bytes();
  cursor->make(offset, into, read);
  if (cursor->reach().empty()) return;
  entries_.push_front({file, std::move(cursor)});
  held_bytes_ += maker.cursor_bytes();
}

}  // namespace reshard
