/// What a user should know about a conversion. Notes are printed, and recorded in the manifest.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

namespace reshard {

/// The text holds no absolute path and nothing about the run itself, since the manifest must not depend on either.
struct Note {
  std::string_view kind;  ///< "guessed", "dropped", "unchecked" or "note".
  std::string text;
  bool operator==(const Note&) const = default;
};

class Notes {
 public:
  template <class... Args>
  void guessed(fmt::format_string<Args...> text, Args&&... args) {
    add({"guessed", fmt::format(text, std::forward<Args>(args)...)});
  }
  template <class... Args>
  void dropped(fmt::format_string<Args...> text, Args&&... args) {
    add({"dropped", fmt::format(text, std::forward<Args>(args)...)});
  }
  template <class... Args>
  void unchecked(fmt::format_string<Args...> text, Args&&... args) {
    add({"unchecked", fmt::format(text, std::forward<Args>(args)...)});
  }
  template <class... Args>
  void remark(fmt::format_string<Args...> text, Args&&... args) {
    add({"note", fmt::format(text, std::forward<Args>(args)...)});
  }

  void add(const Notes& others) {
    for (const Note& note : others.all()) add(note);
  }
  [[nodiscard]] const std::vector<Note>& all() const { return notes_; }

 private:
  void add(Note note) {
    if (std::ranges::find(notes_, note) == notes_.end()) notes_.push_back(std::move(note));
  }

  std::vector<Note> notes_;
};

}  // namespace reshard
