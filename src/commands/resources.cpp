#include "commands/resources.hpp"

#include <algorithm>

#include "storage/path.hpp"

namespace reshard::cli {
namespace {

BucketOptions buckets_of(const Arguments& arguments, const std::string& side) {
  const auto text = [&](const std::string& name) { return arguments.text(side + name, arguments.text(name)); };
  return {.endpoint = text("endpoint-url"),
          .profile = text("profile"),
          .region = text("region"),
          .ca_bundle = arguments.text("ca-bundle"),
          .is_anonymous = arguments.has("anonymous") && side == "src-",
          .timeout = arguments.seconds("bucket-timeout").value_or(BucketOptions().timeout)};
}

}  // namespace

OptionGroup run_options() {
  return {"Resources",
          {{"memory", "SIZE",
            "each rank's buffers; 44M by default, up to 416M on far storage, less in a tight control group"},
           {"block-size", "SIZE", "of the writes to a file system; 1M by default, or give its stripe size"},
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
           {"src-endpoint-url", "URL", "the same three, for the source alone"},
           {"src-profile", "NAME", ""},
           {"src-region", "NAME", ""},
           {"dst-endpoint-url", "URL", "and for the destination, or verify's B"},
           {"dst-profile", "NAME", ""},
           {"dst-region", "NAME", ""},
           {"anonymous", "", "read the source without credentials"},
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
