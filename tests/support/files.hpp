/// Small files for tests.
#pragma once

#include <map>
#include <string>

#include "storage/input_files.hpp"

namespace reshard::test {

/// A new folder, which is removed with this object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string operator/(std::string_view name) const;
  /// Writes a file here, and opens it as codecs take it.
  [[nodiscard]] Window window(std::string_view bytes);

 private:
  std::string path_;
  InputFiles files_;
};

/// Makes the file's folder too.
void write_file(const std::string& path, std::string_view bytes);
[[nodiscard]] std::string read_file(const std::string& path);

using Contents = std::map<std::string, std::string>;
/// Each file at any depth, by its relative name.
[[nodiscard]] Contents contents_of(const std::string& folder);

}  // namespace reshard::test
