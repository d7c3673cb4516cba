#include "bucket/signature.hpp"

#include <array>

#include <fmt/chrono.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace reshard::bucket {
namespace {

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }

using Digest = std::array<unsigned char, EVP_MAX_MD_SIZE>;

std::string digest(const EVP_MD* kind, std::string_view bytes) {
  Digest out{};
  unsigned length = 0;
  if (::EVP_Digest(bytes.data(), bytes.size(), out.data(), &length, kind, nullptr) != 1) return "";
  return {out.begin(), out.begin() + length};
}

std::string hmac(std::string_view key, std::string_view text) {
  Digest out{};
  unsigned length = 0;
  ::HMAC(::EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(text), text.size(), out.data(), &length);
  return {out.begin(), out.begin() + length};
}

std::string hex(std::string_view bytes) {
  std::string digits;
  for (const char byte : bytes) digits += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return digits;
}

std::string sha256_hex(std::string_view bytes) {
  const std::string sum = digest(::EVP_sha256(), bytes);
  ensure(!sum.empty(), "OpenSSL to offer SHA-256");
  return hex(sum);
}

}  // namespace

HttpRequest signed_request(const Call& call, const Credentials& credentials, const std::string& region,
                           std::string_view service, std::time_t now) {
  const std::string path = uri_encode(call.path, "/");
  std::vector<std::string> pairs;
  for (const auto& [name, value] : call.query) pairs.push_back(uri_encode(name) + "=" + uri_encode(value));
  const std::string query = join(pairs, "&");
  HttpRequest request{call.method, call.origin + path + (query.empty() ? "" : "?") + query, call.headers, call.body};
  if (credentials.is_bearer()) {
    request.headers = {{"authorization", "Bearer " + credentials.token}};
    for (const auto& [name, value] : call.headers) request.headers[replace_all(name, "x-amz-", "x-goog-")] = value;
  }
  if (credentials.key_id.empty()) return request;

  const std::string time = fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(now));
  const std::string payload = call.headers.contains("content-md5") ? "UNSIGNED-PAYLOAD" : sha256_hex(call.body);
  Headers& headers = request.headers;
  headers["host"] = call.origin.substr(call.origin.find("://") + 3);
  headers["x-amz-date"] = time;
  headers["x-amz-content-sha256"] = payload;
  if (!credentials.token.empty()) headers["x-amz-security-token"] = credentials.token;
  std::vector<std::string> names;
  std::string lines;
  for (const auto& [name, value] : headers) lines += fmt::format("{}:{}\n", names.emplace_back(name), value);

  const std::string canonical =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", call.method, path, query, lines, join(names, ";"), payload);
  const std::string scope = fmt::format("{}/{}/{}/aws4_request", time.substr(0, 8), region, service);
  std::string key = "AWS4" + credentials.secret;
  for (const std::string& part : split(scope, '/')) key = hmac(key, part);
  const std::string to_sign = fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, sha256_hex(canonical));
  headers["authorization"] = fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                                         credentials.key_id, scope, join(names, ";"), hex(hmac(key, to_sign)));
  return request;
}

std::string md5_base64(std::string_view bytes) {
  const std::string sum = digest(::EVP_md5(), bytes);
  Digest out{};
  const int length = ::EVP_EncodeBlock(out.data(), bytes_of(sum), static_cast<int>(sum.size()));
  return {out.begin(), out.begin() + length};
}

}  // namespace reshard::bucket
