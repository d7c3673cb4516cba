#include "codec/pickle_text.hpp"

#include <algorithm>
#include <charconv>

#include "base/endian.hpp"

namespace reshard {
namespace {

constexpr size_t most_digits = 4300;  // Python's own limit.

unsigned byte_of(char c) { return static_cast<unsigned char>(c); }

void negate(std::string& twos_complement) {
  unsigned carry = 1;
  for (char& c : twos_complement) {
    carry += ~byte_of(c) & 0xff;
    c = static_cast<char>(carry);
    carry >>= 8;
  }
}

void append_utf8(std::string& text, uint32_t code) {
  const int following =
      static_cast<int>(code >= 0x80) + static_cast<int>(code >= 0x800) + static_cast<int>(code >= 0x10000);
  const uint32_t lead = following == 0 ? 0 : (0xff80U >> following) & 0xff;
  text += static_cast<char>(lead | (code >> (6 * following)));
  for (int i = following - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
}

uint32_t take_hex(std::string_view& text, size_t digits) {
  uint32_t code = 0;
  if (text.size() < digits ||
      std::from_chars(text.begin(), text.begin() + digits, code, 16).ptr != text.begin() + digits) {
    throw input_error("the pickle has a string with a malformed escape");
  }
  text.remove_prefix(digits);
  return code;
}

}  // namespace

Value integer_from_decimal(std::string_view digits) {
  const bool negative = digits.starts_with('-');
  if (negative) digits.remove_prefix(1);
  if (digits.empty() || digits.size() > most_digits || digits.find_first_not_of("0123456789") != std::string::npos) {
    throw input_error("expected an integer of at most {} digits, found {}", most_digits, describe(digits));
  }
  std::string bytes(digits.size() / 2 + 2, '\0');
  for (const char digit : digits) {
    auto carry = static_cast<unsigned>(digit - '0');
    for (char& c : bytes) {
      carry += byte_of(c) * 10;
      c = static_cast<char>(carry);
      carry >>= 8;
    }
  }
  if (negative) negate(bytes);
  return integer_from_bytes(bytes);
}

Value integer_from_bytes(std::string_view twos_complement) {
  const auto sign_of = [](char c) { return byte_of(c) >= 0x80 ? '\xff' : '\0'; };
  std::string bytes(twos_complement);
  while (bytes.size() > 1 && bytes.back() == sign_of(bytes[bytes.size() - 2])) bytes.pop_back();
  if (bytes.size() > 8) return Value::big_integer(std::move(bytes));
  bytes.resize(8, bytes.empty() ? '\0' : sign_of(bytes.back()));
  return load<int64_t>(bytes.data());
}

std::string decimal_of_big_integer(std::string twos_complement) {
  if (twos_complement.size() > most_digits / 2) throw input_error("an integer has over {} digits", most_digits);
  const bool negative = byte_of(twos_complement.back()) >= 0x80;
  if (negative) negate(twos_complement);
  std::string digits;
  while (twos_complement.find_first_not_of('\0') != std::string::npos) {
    unsigned rest = 0;
    for (size_t i = twos_complement.size(); i-- > 0;) {
      rest = rest * 256 + byte_of(twos_complement[i]);
      twos_complement[i] = static_cast<char>(rest / 10);
      rest %= 10;
    }
    digits += static_cast<char>('0' + rest);
  }
  if (negative) digits += '-';
  std::ranges::reverse(digits);
  return digits;
}

std::string latin1_to_utf8(std::string_view bytes) {
  std::string text;
  for (const char c : bytes) append_utf8(text, byte_of(c));
  return text;
}

std::string utf8_to_latin1(std::string_view text) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    const unsigned lead = byte_of(text[i]);
    if (lead >= 0x80 && ((lead & 0xfe) != 0xc2 || i + 1 == text.size())) {
      throw input_error("the pickle spells bytes with a character that is not Latin-1");
    }
    bytes += static_cast<char>(lead < 0x80 ? lead : (lead << 6) | (byte_of(text[++i]) & 0x3f));
  }
  return bytes;
}

std::string decode_unicode_line(std::string_view line) {
  std::string text;
  while (!line.empty()) {
    const bool escape = line.starts_with("\\u") || line.starts_with("\\U");
    const char last = line[escape ? 1 : 0];
    line.remove_prefix(escape ? 2 : 1);
    append_utf8(text, escape ? take_hex(line, last == 'u' ? 4 : 8) & 0x1fffff : byte_of(last));
  }
  return text;
}

std::string decode_quoted_line(std::string_view line) {
  if (line.size() < 2 || line.front() != line.back()) throw input_error("the pickle has a string without its quotes");
  line = line.substr(1, line.size() - 2);
  std::string text;
  while (!line.empty()) {
    const bool escape = line.front() == '\\' && line.size() > 1;
    char c = line[escape ? 1 : 0];
    line.remove_prefix(escape ? 2 : 1);
    if (const size_t control = std::string_view("nrt").find(c); escape && control != std::string_view::npos) {
      c = std::string_view("\n\r\t")[control];
    } else if (escape && c == 'x') {
      c = static_cast<char>(take_hex(line, 2));
    }
    text += c;
  }
  return text;
}

}  // namespace reshard
