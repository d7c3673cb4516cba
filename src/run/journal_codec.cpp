#include "run/journal_codec.hpp"

#include "base/checksums.hpp"
#include "codec/json.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

/// In version 1, every file in a bucket had an upload. A small one may now lack that.
constexpr int64_t version = 2;

std::string last_line_for(std::string_view json) { return fmt::format("\n{:08x}\n", crc32_of(json)); }

std::string with_crc(const Value& root) {
  const std::string json = to_json(root, JsonStyle::compact);
  return json + last_line_for(json);
}

template <class Read>
auto decode(std::string_view text, const Read& read) -> std::optional<decltype(read(Value()))> {
  const std::string_view json = text.substr(0, text.find('\n'));
  if (text.substr(json.size()) != last_line_for(json)) return std::nullopt;
  try {
    const Value root = parse_json(json);
    if (const int64_t found = root.at("version").as_integer(); found > version)
      throw usage_error("an unfinished run has left a journal of version {} here; upgrade reshard to go on", found);
    return read(root);
  } catch (const Error& error) {
    if (!is_bad_input(error)) throw;
    return std::nullopt;
  }
}

template <class Items, class Convert>
Value list_from(const Items& items, const Convert& convert) {
  Value list = Value::list();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

/// The numbers of a row, none of which may be negative or near overflowing.
class Row {
 public:
  explicit Row(Value row) : row_(std::move(row)) {}

  int64_t operator[](size_t index) const {
    const int64_t number = row_.item(index).as_integer();
    if (number < 0 || number > INT64_MAX / 4) throw input_error("expected a size, found {}", number);
    return number;
  }
  [[nodiscard]] size_t index(size_t at) const { return static_cast<size_t>((*this)[at]); }
  [[nodiscard]] uint32_t crc(size_t at) const { return static_cast<uint32_t>((*this)[at]); }
  [[nodiscard]] Range range(size_t at) const { return {(*this)[at], (*this)[at] + (*this)[at + 1]}; }

 private:
  Value row_;
};

Value to_value(const FileProgress& file) {
  const auto of_range = [](Range range) { return Value::list({range.begin, range.size()}); };
  const auto of_seal = [](const SealShare& share) { return Value::list({share.seal, share.crc, share.bytes}); };
  const auto of_hole = [](const Hole& hole) {
    return Value::list({hole.seal, hole.checksum_offset, hole.range.begin, hole.range.size()});
  };
  const auto of_block = [&](const OpenBlock& block) {
    return Value::list({block.range.begin, block.range.size(), block.crc, list_from(block.holes, of_hole)});
  };
  const auto of_receipt = [](const Receipt& receipt) { return Value::list({receipt.part, receipt.text}); };
  return Value::list({file.file, file.crc_share, list_from(file.done, of_range), list_from(file.seals, of_seal),
                      list_from(file.open, of_block), list_from(file.receipts, of_receipt)});
}

OpenBlock open_block_of(const Value& value) {
  OpenBlock block{Row(value).range(0), Row(value).crc(2)};
  for (const Value& item : value.item(3).items()) {
    const Row row(item);
    const Hole& hole = block.holes.emplace_back(Hole{row.index(0), row[1], row.range(2)});
    if (hole.range.within(block.range).within({hole.checksum_offset, hole.checksum_offset + 4}) != hole.range)
      throw input_error("expected a hole inside its block");
  }
  return block;
}

FileProgress file_progress_of(const Value& value) {
  FileProgress file{.file = Row(value).index(0), .crc_share = Row(value).crc(1)};
  for (const Value& item : value.item(2).items()) file.done.push_back(Row(item).range(0));
  for (const Value& item : value.item(3).items())
    file.seals.push_back({Row(item).index(0), Row(item).crc(1), Row(item)[2]});
  for (const Value& item : value.item(4).items()) file.open.push_back(open_block_of(item));
  for (const Value& item : value.item(5).items()) file.receipts.push_back({Row(item)[0], item.item(1).as_text()});
  return file;
}

}  // namespace

std::string encode(const JournalHead& head) {
  const auto of_file = [](const JournalHead::File& file) { return Value::list({file.name, file.size, file.upload}); };
  return with_crc(Value::dict({{"version", version},
                               {"source", head.source},
                               {"options", head.options},
                               {"layout", head.layout},
                               {"mark", head.mark},
                               {"ready", head.is_ready},
                               {"files", list_from(head.files, of_file)}}));
}

std::string encode(const Progress& entry) {
  const auto of_reading = [](const Reading& reading) {
    return Value::list({reading.record, reading.crc, reading.range.begin, reading.range.size()});
  };
  return with_crc(
      Value::dict({{"version", version},
                   {"files", list_from(entry.files, [](const FileProgress& file) { return to_value(file); })},
                   {"readings", list_from(entry.readings, of_reading)}}));
}

std::optional<JournalHead> decode_head(std::string_view text) {
  return decode(text, [](const Value& root) {
    JournalHead head{root.at("source").as_text(), root.at("options").as_text(), root.at("layout").as_text(),
                     root.at("mark").as_text(), root.at("ready").as_bool()};
    for (const Value& file : root.at("files").items()) {
      head.files.push_back({file.item(0).as_text(), Row(file)[1], file.item(2).as_text()});
      if (!stays_inside(head.files.back().name)) throw input_error("expected a name inside the destination");
    }
    return head;
  });
}

std::optional<Progress> decode_entry(std::string_view text) {
  return decode(text, [](const Value& root) {
    Progress entry;
    for (const Value& file : root.at("files").items()) entry.add({{file_progress_of(file)}});
    for (const Value& item : root.at("readings").items()) {
      const Row row(item);
      entry.readings.push_back({static_cast<RecordId>(row[0]), row.crc(1), row.range(2)});
    }
    return entry;
  });
}

}  // namespace reshard
