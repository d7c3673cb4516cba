#include "codec/digest.hpp"

#include "codec/json.hpp"

namespace reshard {
namespace {

constexpr int64_t digest_version = 1;

Value to_value(const Digest::Entries& entries) {
  Value dict = Value::dict();
  for (const auto& [key, entry] : entries) dict.set(key, entry);
  return dict;
}

Digest::Entries entries_of(const Value& dict) {
  Digest::Entries entries;
  for (const auto& [key, entry] : dict.entries()) {
    entries[key.as_text()] = entry.has("value") ? Value::dict({{"value", entry.at("value").as_number()}})
                                                : Value::dict({{"dtype", entry.at("dtype").as_text()},
                                                               {"shape", Value::list_of(entry.at("shape").as_dims())},
                                                               {"hash", entry.at("hash").as_text()}});
  }
  return entries;
}

}  // namespace

Value to_value(const Digest& digest) {
  return Value::dict({{"reshard_digest_version", digest_version},
                      {"step", digest.step ? Value(*digest.step) : Value()},
                      {"model", to_value(digest.model)},
                      {"optimizer", to_value(digest.optimizer)}});
}

Digest parse_digest(std::string_view json) {
  const Value root = parse_json(json);
  const Value found = root.get("reshard_digest_version");
  if (found.is_none()) throw input_error("expected what 'reshard digest' prints, found {}", describe(root));
  if (found != digest_version)
    throw input_error("has version {}, but this reshard reads version {}; upgrade reshard", describe(found),
                      digest_version);
  return {root.at("step").is_none() ? std::nullopt : std::optional(root.at("step").as_integer()),
          entries_of(root.at("model")), entries_of(root.at("optimizer"))};
}

}  // namespace reshard
