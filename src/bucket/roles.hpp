/// Temporary credentials: from STS, and from the metadata services of containers and instances.
#pragma once

#include "bucket/profile.hpp"
#include "bucket/signature.hpp"

namespace reshard::bucket {

struct Role {
  std::string arn;
  std::string session_name;
  std::string external_id;
  std::string duration_seconds;
};

class Roles {
 public:
  Roles(Http& http, const Profile& profile, const std::string& region);

  [[nodiscard]] Credentials assume(const Role& role, const Credentials& source) const;
  /// The file is read each time, since its token is replaced now and then.
  [[nodiscard]] Credentials assume_with_token(const Role& role, const std::string& token_file) const;
  /// Nothing if this is no such machine.
  [[nodiscard]] std::optional<Credentials> of_container() const;
  [[nodiscard]] std::optional<Credentials> of_instance() const;

 private:
  [[nodiscard]] std::string url_of_sts() const;
  [[nodiscard]] HttpResponse ask(const HttpRequest& request, int attempts) const;
  [[nodiscard]] Credentials ask_sts(const Role& role, const std::string& action, const Credentials& source) const;

  Http& http_;
  const Profile& profile_;
  std::string region_;
};

/// As `credential_process` and the metadata services give them. `what` names the giver.
[[nodiscard]] Credentials credentials_in_json(std::string_view json, std::string_view what);

}  // namespace reshard::bucket
