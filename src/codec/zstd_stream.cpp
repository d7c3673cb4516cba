#include "codec/zstd_stream.hpp"

#include <zstd.h>

#include "base/errors.hpp"

namespace reshard {
namespace {

constexpr int64_t tile_bytes = 128 * kib;
/// The window of zstd's default level, with the decoder's own buffers.
constexpr int64_t decoder_bytes = 2 * mib + 384 * kib;

class ZstdDecoder {
 public:
  using Fetch = std::function<void(int64_t offset, std::span<char> into)>;

  ZstdDecoder(int64_t packed_bytes, int64_t size)
      : packed_bytes_(packed_bytes), tile_(static_cast<size_t>(std::clamp<int64_t>(size, 1, tile_bytes)), '\0') {
    ensure(stream_ != nullptr, "zstd to start");
  }

  /// Unpacks the next tile. False at the end of the last frame.
  bool advance(const Fetch& fetch) {
    ZSTD_outBuffer out{tile_.data(), tile_.size(), 0};
    while (out.pos < out.size) {
      if (in_.pos == in_.size && consumed_ < packed_bytes_) {
        input_.resize(std::min(fetch_bytes, packed_bytes_ - consumed_));
        fetch(std::exchange(consumed_, consumed_ + std::ssize(input_)), input_);
        in_ = {input_.data(), input_.size(), 0};
      }
      const bool is_drained = in_.pos == in_.size;
      if (is_drained && is_between_frames_) break;
      const size_t before = out.pos;
      const size_t status = ::ZSTD_decompressStream(stream_.get(), &out, &in_);
      if (::ZSTD_isError(status) != 0 || (is_drained && out.pos == before && status != 0)) throw damaged();
      is_between_frames_ = status == 0;
    }
    range_ = {range_.end, range_.end + static_cast<int64_t>(out.pos)};
    return !range_.empty();
  }

  int64_t fetch_bytes = tile_bytes;

  [[nodiscard]] Range range() const { return range_; }
  [[nodiscard]] std::string_view tile() const { return std::string_view(tile_).substr(0, range_.size()); }
  [[nodiscard]] Error damaged() const {
    return input_error("zstd data is damaged after {} bytes; restore the file from a copy", range_.end);
  }

 private:
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> stream_{::ZSTD_createDCtx(), ::ZSTD_freeDCtx};
  int64_t packed_bytes_;
  int64_t consumed_ = 0;
  std::string input_;
  ZSTD_inBuffer in_{};
  bool is_between_frames_ = false;
  std::string tile_;
  Range range_;
};

class ZstdCursor final : public Maker::Cursor {
 public:
  ZstdCursor(RecordId packed, int64_t packed_bytes, int64_t size, const ChunkedArray* array)
      : packed_(packed), size_(size), array_(array), decoder_(packed_bytes, size) {}

  [[nodiscard]] Range reach() const override { return {is_spent_ ? size_ : decoder_.range().begin, size_}; }

  void make(int64_t offset, std::span<char> into, const Maker::Read& read) override {
    // A request to a bucket has to be larger than a read from a disk.
    if (array_ != nullptr)
      decoder_.fetch_bytes = std::max(tile_bytes, 4 * read.elements_at_once / array_->chunks_across);
    try {
      unpack(offset, into, [&](int64_t at, std::span<char> buffer) { read.bytes(packed_, at, buffer); });
    } catch (const Error& error) {
      if (array_ == nullptr || !error.path().empty() || !is_bad_input(error)) throw;
      throw input_error("in a chunk of '{}', {}", array_->name, error.problem());
    }
  }

 private:
  void unpack(int64_t offset, std::span<char> into, const ZstdDecoder::Fetch& fetch) {
    while (!into.empty()) {
      while (offset >= decoder_.range().end) {
        if (!decoder_.advance(fetch)) throw decoder_.damaged();
      }
      const size_t count = decoder_.tile().copy(into.data(), into.size(), offset - decoder_.range().begin);
      into = into.subspan(count);
      offset += static_cast<int64_t>(count);
    }
    is_spent_ = offset == size_;
    if (is_spent_ && array_ != nullptr && (decoder_.range().end != size_ || decoder_.advance(fetch)))
      throw input_error("zstd data unpacks to more than the {} bytes that the array's metadata allows", size_);
  }

  RecordId packed_;
  int64_t size_;
  const ChunkedArray* array_;
  ZstdDecoder decoder_;
  bool is_spent_ = false;
};

class ZstdMaker final : public Maker {
 public:
  ZstdMaker(RecordId packed, int64_t packed_bytes, int64_t size, std::shared_ptr<const ChunkedArray> array)
      : packed_(packed), packed_bytes_(packed_bytes), size_(size), array_(std::move(array)) {}

  [[nodiscard]] std::vector<RecordId> inputs() const override { return {packed_}; }
  [[nodiscard]] std::unique_ptr<Cursor> start() const override {
    return std::make_unique<ZstdCursor>(packed_, packed_bytes_, size_, array_.get());
  }
  [[nodiscard]] int64_t read_side_by_side() const override { return array_ ? array_->chunks_across : 1; }
  [[nodiscard]] bool is_long_stream() const override { return array_ != nullptr; }
  /// The decoder touches no more of its window than it has made.
  [[nodiscard]] int64_t cursor_bytes() const override {
    return std::min(size_ + tile_bytes, decoder_bytes) + 2 * std::min(size_, tile_bytes);
  }

 private:
  RecordId packed_;
  int64_t packed_bytes_;
  int64_t size_;
  std::shared_ptr<const ChunkedArray> array_;
};

}  // namespace

StreamEnds unpack_zstd_ends(const Window& packed, int64_t kept_bytes, int64_t most_bytes) {
  const auto fetch = [&](int64_t at, std::span<char> into) {
    packed.read(at, std::ssize(into), "compressed data").copy(into.data(), into.size());
  };
  StreamEnds ends;
  for (ZstdDecoder decoder(packed.length, most_bytes); decoder.advance(fetch);) {
    ends.size = decoder.range().end;
    if (ends.size > most_bytes) throw decoder.damaged();
    if (decoder.range().begin < kept_bytes) ends.head += decoder.tile();
    if (ends.size <= kept_bytes) continue;
    ends.tail.erase(0, std::max<int64_t>(std::ssize(ends.tail) - kept_bytes, 0)).append(decoder.tile());
  }
  return ends;
}

std::shared_ptr<const Maker> zstd_maker(RecordId packed, int64_t packed_bytes, int64_t size) {
  return std::make_shared<ZstdMaker>(packed, packed_bytes, size, nullptr);
}

std::shared_ptr<const Maker> zstd_chunk_maker(RecordId packed, int64_t packed_bytes, int64_t size,
                                              std::shared_ptr<const ChunkedArray> array) {
  return std::make_shared<ZstdMaker>(packed, packed_bytes, size, std::move(array));
}

std::string unpack_zstd(std::string_view packed, int64_t most_bytes) {
  const auto fetch = [&](int64_t at, std::span<char> into) { packed.copy(into.data(), into.size(), at); };
  std::string bytes;
  for (ZstdDecoder decoder(std::ssize(packed), most_bytes); decoder.advance(fetch);) {
    if (decoder.range().end > most_bytes) throw input_error("zstd data unpacks to more than {} bytes", most_bytes);
    bytes += decoder.tile();
  }
  return bytes;
}

}  // namespace reshard
