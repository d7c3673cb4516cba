#include "run/staging.hpp"

#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard {

std::vector<std::string> staging_roots_of(const std::string& destination) {
  constexpr size_t longest_name = 200;  // Leaves room for the suffix.
  std::vector roots{join_path(destination, staging_suffix)};
  if (!is_url(destination)) {
    roots.push_back(join_path(parent_of(destination),
                              fmt::format(".{}{}", base_name(destination).substr(0, longest_name), staging_suffix)));
  }
  return roots;
}

std::string destination_of_root(const std::string& root) {
  const std::string name = base_name(root);
  const size_t length = name.size() - staging_suffix.size();
  return join_path(parent_of(root), length == 0 ? "" : name.substr(1, length - 1));
}

std::unique_ptr<Lock> lock_or_refuse(Storage& storage, const std::string& root, const std::string& destination) {
  std::unique_ptr<Lock> lock = storage.try_lock(root);
  if (!lock) throw Error(ErrorKind::busy, destination, "another run is writing here; wait for it to end");
  return lock;
}

void check_still_locked(Lock& lock, const std::string& destination) {
  if (!lock.is_held())
    throw Error(ErrorKind::busy, destination, "another run has taken over here, since this one seemed to be dead");
}

}  // namespace reshard
