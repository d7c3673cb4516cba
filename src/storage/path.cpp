#include "storage/path.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace reshard {

bool is_url(std::string_view path) {
  const size_t end = path.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789");
  return end != 0 && end != std::string_view::npos && path.substr(end).starts_with("://");
}

std::string root_of(std::string_view path) {
  if (is_url(path)) return std::string(path.substr(0, path.find('/', path.find("://") + 3)));
  return path.starts_with('/') ? "/" : "";
}

std::optional<std::string> path_under(std::string_view folder, std::string_view path) {
  const std::string prefix = folder.empty() || folder.ends_with('/') ? std::string(folder) : std::string(folder) + "/";
  return path.starts_with(prefix) ? std::optional<std::string>(path.substr(prefix.size())) : std::nullopt;
}

std::string join_path(std::string_view folder, std::string_view name) {
  std::string path(folder);
  if (!folder.empty() && !name.empty() && !folder.ends_with('/')) path += '/';
  return path.append(name);
}

std::string parent_of(std::string_view path) {
  if (path == root_of(path)) return std::string(path);
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return "";
  return without_trailing_slashes(path.substr(0, slash + 1));
}

std::string base_name(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

std::string without_trailing_slashes(std::string_view path) {
  while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return std::string(path);
}

std::string normalised_path(std::string_view path) {
  std::string plain = root_of(path);
  for (const std::string& part : split(path.substr(plain.size()), '/')) {
    if (part != ".") plain = part == ".." ? parent_of(plain) : join_path(plain, part);
  }
  return plain;
}

bool stays_inside(std::string_view name) {
  return std::ranges::none_of(split(name, '/'), [](const std::string& part) {
    return part.empty() || part == "." || part == ".." || part.find('\0') != std::string::npos;
  });
}

}  // namespace reshard
