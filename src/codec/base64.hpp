/// Base64 with the URL-safe alphabet and padding (RFC 4648, section 5).
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace reshard {

[[nodiscard]] std::string to_base64_url(std::string_view bytes);
[[nodiscard]] std::optional<std::string> from_base64_url(std::string_view text);

}  // namespace reshard
