/// A libFuzzer target for each parser that we wrote. $RESHARD_FUZZ_TARGET chooses one; see scripts/fuzz.
#include <array>
#include <cstdlib>
#include <map>

#include "base/checksums.hpp"
#include "base/endian.hpp"
#include "base/text.hpp"
#include "bucket/ini.hpp"
#include "bucket/xml.hpp"
#include "codec/base64.hpp"
#include "codec/digest.hpp"
#include "codec/json.hpp"
#include "codec/manifest.hpp"
#include "codec/ocdbt.hpp"
#include "codec/pickle_scan.hpp"
#include "codec/safetensors.hpp"
#include "codec/torch_tensors.hpp"
#include "codec/zarr.hpp"
#include "codec/zip.hpp"
#include "formats/hdf5/description.hpp"
#include "model/value_walk.hpp"
#include "run/journal_codec.hpp"
#include "support/files.hpp"
#include "transform/rules/rules.hpp"

namespace reshard::test {
namespace {

/// A refusal is the right answer to bad input. A broken invariant is not.
void allow_refusal(const std::function<void()>& parse) {
  try {
    parse();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::system) throw;
  }
}

void pickle_target(std::string_view bytes) {
  TensorCollector tensors;
  const Value value = unpickle(bytes, tensors.hooks());
  std::ignore = describe(value);
  std::ignore = hash_tree(unpack<Value>(pack(value)));
}

void pickle_scan_target(std::string_view bytes) {
  static constexpr std::array<UnwantedLists::Place, 1> places{{{"ShardedTensorMetadata", "shards_metadata"}}};
  BatchMeter meter;
  const UnwantedLists unwanted{places, meter};
  const auto same = [](const Value& value) { return value; };
  std::ignore = recalled_memo_indices(bytes);
  try {
    std::ignore = unpickle(bytes, {.persistent = same, .unwanted = &unwanted});
  } catch (const SkippedTooMuch&) {  // NOLINT(bugprone-empty-catch): the plain reading follows anyway
  }
  std::ignore = unpickle(bytes, {.persistent = same, .built = same});
}

void check_views(const StoredViews& stored) {
  for (const View& view : stored.views)
    ensure(view.end_bytes() <= stored.catalog.records.at(view.record).length, "a view inside its record");
}

void torch_archive_target(std::string_view bytes) {
  check_views(read_torch_archive(TemporaryFolder().window(bytes)).stored);
}

void safetensors_target(std::string_view bytes) {
  check_views(read_safetensors(TemporaryFolder().window(bytes)).stored);
}

/// Parsers of small texts share a target: each gets every input, and may refuse it.
void text_target(std::string_view bytes) {
  const std::string text(bytes);
  const std::string with_crc = fmt::format("{}\n{:08x}\n", text, crc32_of(text));
  const std::initializer_list<std::function<void()>> parsers{
      [&] { std::ignore = parse_manifest(to_json(to_value(parse_manifest(to_json(parse_python_json(text)))))); },
      [&] { std::ignore = parse_digest(text); },
      [&] { std::ignore = zarr::parse_array(text, contains(text, "codecs")).grid(); },
      [&] { std::ignore = std::pair(decode_head(with_crc), decode_entry(with_crc)); },
      [&] { Rules(Value()).add(parse_json(text)); },
      [&] { std::ignore = std::pair(bucket::parse_time(text), bucket::parse_ini(text, "")); },
      [&] {
        std::ignore =
            std::tuple(bucket::parse_object_page(text), bucket::parse_upload_page(text), bucket::parse_part_page(text));
      },
      [&] { std::ignore = std::tuple(parse_size(text), from_base64_url(text)); },
      [&] { ensure(is_utf8(printable(text)) && !contains(printable(text), "\x1b"), "text that is safe to print"); }};
  for (const auto& parse : parsers) allow_refusal(parse);
}

void hdf5_description_target(std::string_view bytes) {
  const Value description = hdf5::unpickle_description(bytes);
  std::vector<Tensor> tensors;
  for (const Value& entry : description.at("tensors").items()) tensors.push_back(hdf5::tensor_of_entry(entry));
  const Checkpoint checkpoint = hdf5::checkpoint_of(description, std::move(tensors));
  std::ignore = hdf5::datasets_of(checkpoint);
}

/// The input is the body, since the fuzzer would never get past a CRC.
void ocdbt_target(std::string_view bytes) {
  const auto wrapped = [&](std::string whole) {
    append(whole, uint64_t{bytes.size() + 18});
    whole.append(2, '\0').append(bytes);
    append(whole, crc32c_of(whole));
    return whole;
  };
  allow_refusal([&] { std::ignore = ocdbt::parse_manifest(wrapped("\x0c\xdb\x3a\x2a")); });
  for (const int height : {0, 1})
    allow_refusal([&] { std::ignore = ocdbt::parse_node(wrapped("\x0c\xdb\x20\xde"), {.height = height}); });
  std::ignore = ocdbt::parse_node(bytes, {});
}

using Target = void (*)(std::string_view);

Target chosen_target() {
  const std::map<std::string_view, Target> targets{{"pickle", pickle_target},
                                                   {"pickle-scan", pickle_scan_target},
                                                   {"torch-archive", torch_archive_target},
                                                   {"safetensors", safetensors_target},
                                                   {"hdf5-description", hdf5_description_target},
                                                   {"ocdbt", ocdbt_target},
                                                   {"text", text_target}};
  const char* name = std::getenv("RESHARD_FUZZ_TARGET");
  return targets.at(name == nullptr ? "" : name);
}

}  // namespace
}  // namespace reshard::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto target = reshard::test::chosen_target();
  reshard::test::allow_refusal([&] { target({reinterpret_cast<const char*>(data), size}); });
  return 0;
}
