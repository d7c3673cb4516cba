/// The ways in which pickles spell numbers and bytes as text.
#pragma once

#include <string>
#include <string_view>

#include "model/value.hpp"

namespace reshard {

/// An integer of any size, from decimal digits or from little-endian two's complement.
[[nodiscard]] Value integer_from_decimal(std::string_view digits);
[[nodiscard]] Value integer_from_bytes(std::string_view twos_complement);
[[nodiscard]] std::string decimal_of_big_integer(std::string twos_complement);

/// Protocol 2 has no bytes type, and writes bytes as a string with one code point for each.
[[nodiscard]] std::string latin1_to_utf8(std::string_view bytes);
[[nodiscard]] std::string utf8_to_latin1(std::string_view text);

/// Protocol 0's two kinds of string: `raw-unicode-escape`, and Python 2's quoted form.
[[nodiscard]] std::string decode_unicode_line(std::string_view line);
[[nodiscard]] std::string decode_quoted_line(std::string_view line);

}  // namespace reshard
