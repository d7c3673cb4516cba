/// The index of a model folder.
#pragma once

#include <map>

#include "base/checksums.hpp"
#include "base/hash_index.hpp"
#include "codec/json.hpp"

namespace reshard::hf {

/// Which file has each tensor. It may have 100,000 entries, so they are kept side by side.
class WeightMap {
 public:
  explicit WeightMap(std::string_view index) {
    std::map<std::string, uint32_t, std::less<>> numbers;
    const Value rest = parse_json_entries(index, "weight_map", [&](const std::string& name, const Value& file) {
      if (find(name)) throw input_error("the JSON has the key {} twice", describe(name));
      const auto [number, is_new] = numbers.try_emplace(file.as_text(), files.size());
      if (is_new) files.push_back(file.as_text());
      by_name_.add(hash_of(name), file_numbers_.size());
      ends_.push_back(names_.append(name).size());
      file_numbers_.push_back(number->second);
    });
    std::ignore = rest.at("weight_map").entries();
  }

  [[nodiscard]] size_t size() const { return file_numbers_.size(); }
  [[nodiscard]] std::string_view name(size_t entry) const {
    return std::string_view(names_).substr(ends_[entry], ends_[entry + 1] - ends_[entry]);
  }
  [[nodiscard]] const std::string& file(size_t entry) const { return files[file_numbers_[entry]]; }
  [[nodiscard]] std::optional<size_t> find(std::string_view wanted) const {
    return by_name_.find(hash_of(wanted), [&](size_t entry) { return name(entry) == wanted; });
  }

  std::vector<std::string> files;

 private:
  std::string names_;
  std::vector<size_t> ends_{0};
  std::vector<uint32_t> file_numbers_;
  HashIndex by_name_;
};

}  // namespace reshard::hf
