/// A libFuzzer target for each parser that we wrote. $RESHARD_FUZZ_TARGET chooses one; see scripts/fuzz.
#include <array>
#include <cstdlib>
#include <map>

#include "codec/json.hpp"
#include "codec/manifest.hpp"
#include "codec/pickle_scan.hpp"
#include "codec/safetensors.hpp"
#include "codec/tar.hpp"
#include "codec/torch_tensors.hpp"
#include "codec/zip.hpp"
#include "model/value_walk.hpp"
#include "support/files.hpp"

namespace reshard::test {
namespace {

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

void manifest_target(std::string_view bytes) {
  std::ignore = parse_manifest(to_json(to_value(parse_manifest(to_json(parse_python_json(bytes))))));
}

using Target = void (*)(std::string_view);

Target chosen_target() {
  const std::map<std::string_view, Target> targets{{"pickle", pickle_target},
                                                   {"pickle-scan", pickle_scan_target},
                                                   {"torch-archive", torch_archive_target},
                                                   {"safetensors", safetensors_target},
                                                   {"manifest", manifest_target}};
  const char* name = std::getenv("RESHARD_FUZZ_TARGET");
  return targets.at(name == nullptr ? "" : name);
}

}  // namespace
}  // namespace reshard::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto target = reshard::test::chosen_target();
  try {
    target({reinterpret_cast<const char*>(data), size});
  } catch (const reshard::Error& error) {
    // A refusal is the right answer to bad input. A broken invariant is not.
    if (error.kind() == reshard::ErrorKind::system) throw;
  }
  return 0;
}
