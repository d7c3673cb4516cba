#include "run/small_objects.hpp"

#include <algorithm>
#include <numeric>

#include "base/parallel.hpp"

namespace reshard {

std::vector<bool> choose_small_objects(const std::vector<JournalHead::File>& files, int64_t most_bytes) {
  constexpr int64_t largest_bytes = mib;
  std::vector<size_t> order(files.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t file) { return files[file].size; });
  std::vector<bool> is_chosen(files.size());
  for (const size_t file : order) {
    most_bytes -= files[file].size;
    is_chosen[file] = files[file].size <= largest_bytes && most_bytes >= 0;
  }
  return is_chosen;
}

void SmallObjects::hold(const std::string& path, std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  held_[path] = bytes;
}

void SmallObjects::write_all_but(const std::set<std::string>& paths) {
  std::vector<std::pair<std::string, std::string>> due;
  for (auto& [path, bytes] : held_) {
    if (!paths.contains(path)) due.emplace_back(path, std::move(bytes));
  }
  std::erase_if(held_, [&](const auto& object) { return !paths.contains(object.first); });
  parallel_for(due.size(), threads_,
               [&](size_t i, int /*thread*/) { write_small_object(storage_, due[i].first, due[i].second, mark_); });
}

void write_small_object(Storage& storage, const std::string& path, std::string_view bytes, const std::string& mark) {
  Uploads& bucket = storage.uploads();
  if (!bucket.put_new(path, bytes, mark) && bucket.mark_of(path) != mark) throw written_by_another(path);
}

Error written_by_another(const std::string& path) {
  return {ErrorKind::busy, path, "another program has just written this object, which stays as it is; write elsewhere"};
}

}  // namespace reshard
