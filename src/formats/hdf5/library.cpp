#include "formats/hdf5/library.hpp"

#include <algorithm>
#include <array>

#if H5_VERSION_GE(1, 13, 0)
#include <H5FDdevelop.h>
#endif

namespace reshard::hdf5 {
namespace {

std::mutex one_at_a_time;
Library* current = nullptr;

struct DriverFile {
  H5FD_t base{};
  haddr_t end = 0;
};

DriverFile& file_of(const H5FD_t* file) { return *reinterpret_cast<DriverFile*>(const_cast<H5FD_t*>(file)); }

template <class Work>
herr_t guarded(const Work& work) {
  try {
    work(current->bytes);
    return 0;
  } catch (...) {
    current->failure = std::current_exception();
    return -1;
  }
}

/// The members are set by name, since their order differs between releases of HDF5.
H5FD_class_t driver_class() {
  H5FD_class_t driver{};
#if H5_VERSION_GE(1, 13, 2)
  driver.version = H5FD_CLASS_VERSION;
  driver.value = 499;  // From the range that is kept for private use.
#endif
  driver.name = "reshard";
  driver.maxaddr = INT64_MAX;
  driver.fc_degree = H5F_CLOSE_STRONG;
  driver.open = [](const char*, unsigned, hid_t, haddr_t) { return &(new DriverFile)->base; };
  driver.close = [](H5FD_t* file) { return delete &file_of(file), 0; };
  driver.query = [](const H5FD_t*, unsigned long* features) { return *features = H5FD_FEAT_AGGREGATE_METADATA, 0; };
  driver.get_eoa = [](const H5FD_t* file, H5FD_mem_t) { return file_of(file).end; };
  driver.get_eof = [](const H5FD_t*, H5FD_mem_t) { return static_cast<haddr_t>(current->bytes.size); };
  driver.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t end) {
    file_of(file).end = end;
    if (current->bytes.write) current->bytes.size = static_cast<int64_t>(end);
    return 0;
  };
  driver.read = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t at, size_t size, void* into) {
    return guarded([&](Bytes& bytes) { bytes.read(static_cast<int64_t>(at), {static_cast<char*>(into), size}); });
  };
  driver.write = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t at, size_t size, const void* from) {
    return guarded(
        [&](Bytes& bytes) { bytes.write(static_cast<int64_t>(at), {static_cast<const char*>(from), size}); });
  };
  const std::array<H5FD_mem_t, H5FD_MEM_NTYPES> free_lists = {H5FD_FLMAP_DICHOTOMY};
  std::ranges::copy(free_lists, std::begin(driver.fl_map));
  return driver;
}

}  // namespace

Library::Library(Bytes& file) : bytes(file), lock_(one_at_a_time) {
  current = this;
  ::H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  ::H5PLset_loading_state(0);  // A file must not make us load code.
}

void Library::fail(std::string_view what) const {
  if (failure) std::rethrow_exception(failure);
  throw input_error("HDF5 cannot {}; is the file damaged or cut short?", what);
}

Handle Library::access() {
  static const H5FD_class_t description = driver_class();
  static const hid_t driver = ::H5FDregister(&description);
  Handle list = own(::H5Pcreate(H5P_FILE_ACCESS), "start");
  check(::H5Pset_driver(list, check(driver, "start"), nullptr), "start");
  return list;
}

Handle Library::space_of(const Dims& shape) {
  const std::vector<hsize_t> sizes(shape.begin(), shape.end());
  return own(shape.empty() ? ::H5Screate(H5S_SCALAR)
                           : ::H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr),
             "describe a shape");
}

Handle Library::small_float(size_t exponent_bits, size_t mantissa_bits) {
  Handle type = own(::H5Tcopy(H5T_IEEE_F32LE), "describe a type");
  const size_t sign = exponent_bits + mantissa_bits;
  check(::H5Tset_fields(type, sign, mantissa_bits, exponent_bits, 0, mantissa_bits), "describe a type");
  check(::H5Tset_precision(type, sign + 1), "describe a type");
  check(::H5Tset_size(type, (sign + 1) / 8), "describe a type");
  check(::H5Tset_ebias(type, (size_t{1} << (exponent_bits - 1)) - 1), "describe a type");
  return type;
}

/// As h5py has them.
Handle Library::complex_of(DType part) {
  Handle type = own(::H5Tcreate(H5T_COMPOUND, 2 * item_bytes(part)), "describe a type");
  check(::H5Tinsert(type, "r", 0, type_of(part)), "describe a type");
  check(::H5Tinsert(type, "i", item_bytes(part), type_of(part)), "describe a type");
  return type;
}

Handle Library::type_of(DType dtype) {
  const auto copy = [&](hid_t type) { return own(::H5Tcopy(type), "describe a type"); };
  switch (dtype) {
    case DType::float64: return copy(H5T_IEEE_F64LE);
    case DType::float32: return copy(H5T_IEEE_F32LE);
    case DType::float16: return small_float(5, 10);
    case DType::bfloat16: return small_float(8, 7);
    case DType::float8_e5m2: return small_float(5, 2);
    case DType::int64: return copy(H5T_STD_I64LE);
    case DType::int32: return copy(H5T_STD_I32LE);
    case DType::int16: return copy(H5T_STD_I16LE);
    case DType::int8: return copy(H5T_STD_I8LE);
    case DType::uint64: return copy(H5T_STD_U64LE);
    case DType::uint32: return copy(H5T_STD_U32LE);
    case DType::complex128: return complex_of(DType::float64);
    case DType::complex64: return complex_of(DType::float32);
    case DType::complex32: return complex_of(DType::float16);
    case DType::boolean: {
      Handle type = own(::H5Tenum_create(H5T_STD_I8LE), "describe a type");
      for (const char truth : {'\0', '\1'})
        check(::H5Tenum_insert(type, truth != 0 ? "TRUE" : "FALSE", &truth), "describe a type");
      return type;
    }
    default: return copy(item_bytes(dtype) == 2 ? H5T_STD_U16LE : H5T_STD_U8LE);
  }
}

}  // namespace reshard::hdf5
