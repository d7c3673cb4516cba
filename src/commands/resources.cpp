#include "commands/resources.hpp"

#include <algorithm>

#include "base/process.hpp"
#include "base/text.hpp"
#include "storage/path.hpp"

namespace reshard::cli {
namespace {

BucketOptions buckets_of(const Arguments& arguments, const std::string& side) {
  const auto text = [&](const std::string& name) { return arguments.text(side + name, arguments.text(name)); };
  const std::string addressing = text("addressing-style");
  if (!matches_glob("@(|auto|path|virtual)", addressing))
    throw usage_error("--addressing-style expects auto, path or virtual, found '{}'", addressing);
  const std::string encryption = arguments.text("sse", arguments.has("sse-kms-key-id") ? "aws:kms" : "");
  if (!matches_glob("@(|AES256|aws:kms|aws:kms:dsse)", encryption))
    throw usage_error("--sse expects AES256, aws:kms or aws:kms:dsse, found '{}'", encryption);
  if (arguments.has("sse-kms-key-id") && encryption == "AES256")
    throw usage_error("--sse-kms-key-id needs --sse aws:kms or aws:kms:dsse, found AES256");
  return {.endpoint = text("endpoint-url"),
          .profile = text("profile"),
          .region = text("region"),
          .ca_bundle = arguments.text("ca-bundle"),
          .addressing_style = addressing,
          .token_command = arguments.text("gcs-token-command", environment("GCS_TOKEN_COMMAND")),
          .encryption = encryption,
          .encryption_key = arguments.text("sse-kms-key-id"),
          .storage_class = arguments.text("storage-class"),
          .requester_pays = arguments.has("requester-pays"),
          .is_anonymous = arguments.has("anonymous") && side == "src-",
          .timeout = arguments.seconds("bucket-timeout").value_or(BucketOptions().timeout)};
}

}  // namespace

OptionGroup run_options() {
  return {"Resources",
          {{"memory", "SIZE",
            "each rank's buffers; 44M by default, up to 416M on far storage, less in a tight control group"},
           {"block-size", "SIZE", "of the writes to a file system; by default its stripe size, or 1M"},
           {"threads", "N", "of each rank; by default its share of the processors, or 32 on far storage"},
           {"transport", "NAME", "auto, direct (each rank reads what it writes), mpi (ranks exchange slices) or nccl"},
           {"scratch", "DIR", "where compressed input is unpacked; $TMPDIR by default"},
           {"stall-timeout", "SECONDS", "end the run if a file or a rank gives no answer for this long"}}};
}

OptionGroup bucket_options() {
  return {"Buckets (s3://, gs://, oci://)",
          {{"endpoint-url", "URL", "of the service; by default $AWS_ENDPOINT_URL, $S3_ENDPOINT_URL or the provider's"},
           {"profile", "NAME", "from the AWS config and credentials files"},
           {"region", "NAME", "of the bucket"},
           {"addressing-style", "STYLE", "virtual puts the bucket in the host name, and path in the path"},
           {"src-endpoint-url", "URL", "the same four, for the source alone"},
           {"src-profile", "NAME", ""},
           {"src-region", "NAME", ""},
           {"src-addressing-style", "STYLE", ""},
           {"dst-endpoint-url", "URL", "and for the destination, or verify's B"},
           {"dst-profile", "NAME", ""},
           {"dst-region", "NAME", ""},
           {"dst-addressing-style", "STYLE", ""},
           {"anonymous", "", "read the source without credentials"},
           {"gcs-token-command", "COMMAND", "prints a bearer token for gs://; $GCS_TOKEN_COMMAND by default"},
           {"requester-pays", "", "accept the charges of a bucket whose readers pay"},
           {"sse", "KIND", "have the service encrypt new objects: AES256, aws:kms or aws:kms:dsse"},
           {"sse-kms-key-id", "KEY", "with this key"},
           {"storage-class", "NAME", "of the output's files, such as STANDARD_IA"},
           {"ca-bundle", "FILE", "the certificate of a private authority"},
           {"bucket-timeout", "SECONDS", "try again after a connection has been silent this long; 60 by default"}}};
}

Workspace workspace_of(const Call& call, int spare_signals) {
  using enum Transport;
  const Arguments& arguments = call.arguments;
  Console& console = call.console;
  return {call.group,
          {.memory_bytes = arguments.size("memory"),
           .block_bytes = arguments.size("block-size"),
           .threads = arguments.count("threads"),
           .transport = arguments
                            .choice<Transport>("transport",
                                               {{"auto", automatic}, {"direct", direct}, {"mpi", mpi}, {"nccl", nccl}})
                            .value_or(automatic),
           .scratch = arguments.text("scratch"),
           .progress = [&console](int64_t done, int64_t total) { console.progress(done, total); },
           .should_stop = [&console, spare_signals] { return console.stop_requests() > spare_signals; },
           .stall_timeout = arguments.seconds("stall-timeout"),
           .give_up = [&console](const Error& error) { console.give_up(error); },
           .uses_buckets = arguments.has_value_that(is_url),
           .source_buckets = buckets_of(arguments, "src-"),
           .destination_buckets = buckets_of(arguments, "dst-")}};
}

Value phases_of(const Workspace& workspace) {
  Value phases = Value::dict();
  for (const auto& [name, time] : workspace.laps.all()) phases.set(name, time.count());
  return phases;
}

}  // namespace reshard::cli
