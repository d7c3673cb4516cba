#include "bucket/credentials.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "bucket/roles.hpp"

namespace reshard::bucket {
namespace {

constexpr std::time_t refresh_margin = 300;
constexpr int longest_chain = 8;

std::optional<Credentials> from_keys(std::string key_id, std::string secret, std::string token,
                                     std::string_view where) {
  if (key_id.empty() && secret.empty()) return std::nullopt;
  if (key_id.empty() || secret.empty())
    throw usage_error("expected a key's id and its secret in {}, found only one", where);
  return Credentials{std::move(key_id), std::move(secret), std::move(token)};
}

std::optional<Credentials> from_environment() {
  return from_keys(environment("AWS_ACCESS_KEY_ID"), environment("AWS_SECRET_ACCESS_KEY"),
                   first_of({environment("AWS_SESSION_TOKEN"), environment("AWS_SECURITY_TOKEN")}), "the environment");
}

std::optional<Credentials> from_file(const Profile& profile, const Settings& of_one_file) {
  const auto setting = std::bind_front(setting_in, std::cref(of_one_file));
  if (setting("aws_access_key_id").empty()) return std::nullopt;
  return from_keys(setting("aws_access_key_id"), setting("aws_secret_access_key"),
                   first_of({setting("aws_security_token"), setting("aws_session_token")}),
                   fmt::format("the same file for the profile '{}'", profile.name()));
}

/// It does not tell when the token expires, so it is run again now and then, and whenever the token is turned away.
Credentials from_token_command(const std::string& command) {
  constexpr std::time_t assumed_life = 1800;
  const ProgramResult result = run_program(split_command(command), ProgramOutput::captured);
  if (result.status != 0)
    throw Error(ErrorKind::system, "", fmt::format("the --gcs-token-command exited with {}", result.status));
  const std::string token(trimmed(result.output));
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  if (token.empty() || !std::ranges::all_of(token, is_visible))
    throw Error(ErrorKind::system, "", "expected the --gcs-token-command to print one token, and nothing else");
  return {.token = token, .expires = std::time(nullptr) + assumed_life};
}

Credentials from_process(const Profile& profile) {
  const std::string what = fmt::format("the credential_process of the profile '{}'", profile.name());
  const ProgramResult result = run_program(split_command(profile["credential_process"]), ProgramOutput::captured);
  if (result.status != 0) throw Error(ErrorKind::system, "", fmt::format("{} exited with {}", what, result.status));
  return credentials_in_json(result.output, what);
}

std::optional<Credentials> from_profile(const Profile& profile, const Roles& roles, int depth = 0);

std::optional<Credentials> source_of_role(const Profile& profile, const Roles& roles, int depth) {
  const std::string source = profile["credential_source"];
  if (source == "Environment") return from_environment();
  if (source == "EcsContainer") return roles.of_container();
  if (source == "Ec2InstanceMetadata") return roles.of_instance();
  if (profile["source_profile"].empty() || depth == longest_chain) return std::nullopt;
  const Profile other(profile["source_profile"]);
  if (auto keys = from_file(other, other.in_credentials_file())) return keys;
  if (auto keys = from_file(other, other.in_config_file())) return keys;
  return from_profile(other, roles, depth + 1);
}

std::optional<Credentials> from_profile(const Profile& profile, const Roles& roles, int depth) {
  if (const Role role{profile["role_arn"], profile["role_session_name"], profile["external_id"],
                      profile["duration_seconds"]};
      !role.arn.empty()) {
    if (!profile["web_identity_token_file"].empty())
      return roles.assume_with_token(role, profile["web_identity_token_file"]);
    if (const auto source = source_of_role(profile, roles, depth)) return roles.assume(role, *source);
    throw usage_error("the profile '{}' names a role, but leads to no credentials to assume it with", profile.name());
  }
  if (auto keys = from_file(profile, profile.in_credentials_file())) return keys;
  if (!profile["credential_process"].empty()) return from_process(profile);
  if (auto keys = from_file(profile, profile.in_config_file())) return keys;
  if (profile["sso_session"].empty() && profile["sso_start_url"].empty()) return std::nullopt;
  throw usage_error(
      "the profile '{0}' uses single sign-on; make one with 'credential_process = aws configure export-credentials "
      "--profile {0} --format process'",
      profile.name());
}

}  // namespace

Credentials CredentialSource::find() const {
  if (options_.is_anonymous) return {};
  if (scheme_ == "gs" && !options_.token_command.empty()) return from_token_command(options_.token_command);
  std::optional<Credentials> found;
  const bool is_named = !options_.profile.empty();
  if (!is_named && scheme_ == "gs")
    found = from_keys(environment("GCS_KEY"), environment("GCS_SECRET"), "", "GCS_KEY and GCS_SECRET");
  if (!is_named && !found) found = from_environment();
  if (found) return *found;

  const Profile profile(options_.profile);
  const Roles roles(http_, profile, options_.region);
  if (const std::string file = environment("AWS_WEB_IDENTITY_TOKEN_FILE");
      !is_named && !file.empty() && profile["role_arn"].empty())
    return roles.assume_with_token({environment("AWS_ROLE_ARN"), environment("AWS_ROLE_SESSION_NAME")}, file);
  found = from_profile(profile, roles);
  // A machine's AWS role means nothing to another provider, and should not be shown to one.
  if (!found && scheme_ == "s3") found = roles.of_container();
  if (!found && scheme_ == "s3") found = roles.of_instance();
  if (found) return *found;
  throw Error(ErrorKind::system, "",
              fmt::format("found no credentials in the environment, the profile '{}' or a role; set {}, or use "
                          "--anonymous for a public bucket",
                          profile.name(),
                          scheme_ == "gs" ? "GCS_TOKEN_COMMAND to 'gcloud auth print-access-token'"
                                          : "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
}

Credentials CredentialSource::get() {
  const std::lock_guard lock(mutex_);
  const std::time_t now = std::time(nullptr);
  if (known_ && (!refresh_at_ || now < *refresh_at_)) return *known_;
  try {
    known_ = find();
  } catch (const Error&) {
    if (!known_ || known_->expires <= now) throw;  // Otherwise they are good for a while yet.
  }
  refresh_at_ = known_->expires;
  if (refresh_at_) *refresh_at_ -= std::clamp<std::time_t>((*refresh_at_ - now) / 2, 0, refresh_margin);
  return *known_;
}

void CredentialSource::forget(const Credentials& stale) {
  const std::lock_guard lock(mutex_);
  if (known_ && known_->key_id == stale.key_id && known_->token == stale.token) known_.reset();
}

}  // namespace reshard::bucket
