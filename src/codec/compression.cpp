#include "codec/compression.hpp"

#include <algorithm>
#include <array>

#include <zlib.h>

#include "codec/archive_stream.hpp"

namespace reshard {
namespace {

constexpr int64_t chunk_bytes = 256 * kib;
/// Weights hardly shrink, and moments that are all zero are at most two thirds of a checkpoint.
constexpr int64_t most_expansion = 1000;

void inflate_stream(const Window& packed, int64_t size, const std::function<void(std::string_view)>& emit) {
  z_stream stream{};
  ensure(::inflateInit2(&stream, -MAX_WBITS) == Z_OK, "zlib to start");
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, ::inflateEnd);
  std::string input;
  std::string output(static_cast<size_t>(std::min(chunk_bytes, size + 1)), '\0');
  int64_t consumed = 0;
  int64_t produced = 0;
  int status = Z_OK;
  while (status == Z_OK && produced <= size) {
    if (stream.avail_in == 0) {
      input = packed.read(consumed, std::min(chunk_bytes, packed.length - consumed), "compressed data");
      consumed += std::ssize(input);
      stream.next_in = reinterpret_cast<Bytef*>(input.data());
      stream.avail_in = static_cast<uInt>(input.size());
    }
    stream.next_out = reinterpret_cast<Bytef*>(output.data());
    stream.avail_out = static_cast<uInt>(output.size());
    status = ::inflate(&stream, Z_NO_FLUSH);
    const std::string_view fresh(output.data(), output.size() - stream.avail_out);
    produced += std::ssize(fresh);
    emit(fresh);
  }
  if (status != Z_STREAM_END || produced != size) {
    throw input_error(
        "compressed data should unpack to {} bytes, but is damaged after {}; restore the file from a copy", size,
        produced);
  }
}

Window to_scratch(const Window& packed, const InputFiles::Producer& produce) {
  const Record kept = packed.files->spill(produce);
  return {packed.files, kept.file, kept.base, kept.length};
}

}  // namespace

bool looks_compressed(std::string_view head) {
  using namespace std::string_view_literals;
  constexpr std::array magics{"\x1f\x8b\x08"sv,     "BZh"sv,     "\xfd\x37zXZ"sv,     "\x5d\x00\x00"sv,
                              "\x04\x22\x4d\x18"sv, "\x89LZO"sv, "\x28\xb5\x2f\xfd"sv};
  return std::ranges::any_of(magics, [&](std::string_view magic) { return head.starts_with(magic); });
}

Window decompress_to_scratch(const Window& file) {
  const ArchiveStream stream(file, chunk_bytes, "the compressed data", [](archive* reader) {
    for (const int filter : {ARCHIVE_FILTER_GZIP, ARCHIVE_FILTER_BZIP2, ARCHIVE_FILTER_XZ, ARCHIVE_FILTER_LZMA,
                             ARCHIVE_FILTER_LZ4, ARCHIVE_FILTER_LZOP, ARCHIVE_FILTER_ZSTD}) {
      ::archive_read_support_filter_by_code(reader, filter);
    }
    ::archive_read_support_format_raw(reader);
  });
  archive_entry* entry = nullptr;
  stream.check(::archive_read_next_header(stream.get(), &entry));
  return to_scratch(file, [&](const auto& emit) {
    std::string part(static_cast<size_t>(chunk_bytes), '\0');
    int64_t produced = 0;
    for (int64_t size = 0; (size = stream.check(::archive_read_data(stream.get(), part.data(), part.size()))) > 0;) {
      produced += size;
      if (produced > 256 * mib && produced / most_expansion > file.length)
        throw input_error("unpacks to over {} times its size, which is the limit; unpack it first if that is right",
                          most_expansion);
      emit({part.data(), static_cast<size_t>(size)});
    }
  });
}

Window inflate_to_scratch(const Window& packed, int64_t size) {
  return to_scratch(packed, [&](const auto& emit) { inflate_stream(packed, size, emit); });
}

std::string inflate_to_memory(const Window& packed, int64_t size) {
  std::string bytes;
  inflate_stream(packed, size, [&](std::string_view part) { bytes += part; });
  return bytes;
}

}  // namespace reshard
