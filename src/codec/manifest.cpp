#include "codec/manifest.hpp"

#include <charconv>

#include "codec/json.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

constexpr int64_t version = 1;

Manifest::File parse_file(const Value& entry) {
  Manifest::File file{
      .name = entry.at("name").as_text(), .size = entry.at("size").as_integer(), .side = entry.get("side") == true};
  if (!stays_inside(file.name)) throw input_error("lists the file '{}', which is not inside its folder", file.name);
  const std::string_view crc = entry.at("crc32").as_text();
  if (crc.size() != 8 || std::from_chars(crc.begin(), crc.end(), file.crc, 16).ptr != crc.end()) {
    throw input_error("expected 8 hexadecimal digits for the CRC-32 of '{}', found '{}'", file.name, crc);
  }
  return file;
}

}  // namespace

void Manifest::add(File file) {
  positions.emplace(file.name, files.size());
  files.push_back(std::move(file));
}

const Manifest::File* Manifest::find(std::string_view name) const {
  const auto found = positions.find(name);
  return found == positions.end() ? nullptr : &files[found->second];
}

Value to_value(const Notes& notes) {
  Value list = Value::list();
  for (const Note& note : notes.all()) list.push_back(Value::dict({{"kind", note.kind}, {"text", note.text}}));
  return list;
}

Value to_value(const Manifest& manifest) {
  Value files = Value::list();
  for (const Manifest::File& file : manifest.files) {
    const bool is_inside = manifest.folder.empty() || file.name.starts_with(manifest.folder + "/");
    const std::string name =
        is_inside && !manifest.folder.empty() ? file.name.substr(manifest.folder.size() + 1) : file.name;
    Value entry = Value::dict({{"name", name}, {"size", file.size}, {"crc32", fmt::format("{:08x}", file.crc)}});
    if (file.side) entry.set("side", true);
    if (!is_inside) entry.set("beside", true);
    files.push_back(entry);
  }
  Value tied = Value::dict();
  for (const auto& [name, first] : manifest.tied) tied.set(name, first);
  return Value::dict({{"version", version},
                      {"format", manifest.format},
                      {"shards", manifest.shards},
                      {"source", Value::dict({{"format", manifest.source_format},
                                              {"shards", manifest.source_shards},
                                              {"step", manifest.step ? Value(*manifest.step) : Value()},
                                              {"fingerprint", manifest.fingerprint},
                                              {"ledger", manifest.ledger}})},
                      {"options", manifest.options},
                      {"files", files},
                      {"tied", tied},
                      {"notes", to_value(manifest.notes)}});
}

Manifest parse_manifest(std::string_view json, const std::string& folder) {
  const Value root = parse_json(json);
  if (const int64_t found = root.at("version").as_integer(); found != version) {
    throw input_error("has version {}, but this reshard reads version {}; upgrade reshard", found, version);
  }
  const Value& source = root.at("source");
  Manifest manifest{.format = root.at("format").as_text(),
                    .shards = static_cast<int>(root.at("shards").as_integer()),
                    .source_format = source.at("format").as_text(),
                    .source_shards = static_cast<int>(source.at("shards").as_integer()),
                    .fingerprint = source.at("fingerprint").as_text(),
                    .options = root.at("options"),
                    .folder = folder};
  if (!source.at("step").is_none()) manifest.step = source.at("step").as_integer();
  for (const Value& entry : root.at("files").items()) {
    Manifest::File file = parse_file(entry);
    const bool is_beside = entry.get("beside") == true;
    if (!is_beside) file.name = join_path(folder, file.name);
    if (!is_beside || !folder.empty()) manifest.add(std::move(file));
  }
  for (const auto& [name, first] : root.at("tied").entries())
    manifest.tied.emplace_back(name.as_text(), first.as_text());
  return manifest;
}

}  // namespace reshard
