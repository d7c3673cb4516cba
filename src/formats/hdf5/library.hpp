/// The HDF5 library, over bytes that we hold in place of a file.
#pragma once

#include <exception>
#include <functional>
#include <mutex>
#include <span>

#include <hdf5.h>

#include "model/box.hpp"
#include "model/dtype.hpp"

namespace reshard::hdf5 {

/// Owns any of the library's objects.
class Handle {
 public:
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Handle& operator=(Handle&&) = delete;
  ~Handle() {
    if (id_ >= 0) ::H5Idec_ref(id_);
  }
  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor): it stands in the library's calls

 private:
  friend class Library;
  explicit Handle(hid_t id) : id_(id) {}
  hid_t id_;
};

struct Bytes {
  int64_t size = 0;  ///< Follows the end of a file that is being made.
  std::function<void(int64_t offset, std::span<char>)> read;
  std::function<void(int64_t offset, std::string_view)> write;  ///< Null for a file that is read.
};

/// The library is not thread-safe, so only one of these exists at a time. It must outlive its handles.
class Library {
 public:
  explicit Library(Bytes& file);

  /// Throws an input error, or what the bytes threw, for a negative result.
  template <class Result>
  Result check(Result result, std::string_view what) {
    if (result < 0) fail(what);
    return result;
  }
  [[nodiscard]] Handle own(hid_t id, std::string_view what) { return Handle(check(id, what)); }

  /// A file access list that leads to the bytes, and to nothing else.
  [[nodiscard]] Handle access();
  [[nodiscard]] Handle space_of(const Dims& shape);
  /// Types that HDF5 cannot express are unsigned integers of their size.
  [[nodiscard]] Handle type_of(DType dtype);

  Bytes& bytes;
  std::exception_ptr failure;

 private:
  [[noreturn]] void fail(std::string_view what) const;
  [[nodiscard]] Handle small_float(size_t exponent_bits, size_t mantissa_bits);
  [[nodiscard]] Handle complex_of(DType part);

  std::unique_lock<std::mutex> lock_;
};

}  // namespace reshard::hdf5
