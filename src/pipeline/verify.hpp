/// Checks a checkpoint against itself, a digest, another checkpoint, or a job.
#pragma once

#include "codec/digest.hpp"
#include "pipeline/comparison.hpp"
#include "pipeline/conversion.hpp"

namespace reshard {

struct VerifyOptions {
  std::optional<Tolerance> tolerance;  ///< With one, floating tensors may also differ in their dtypes.
  bool wants_finite = false;           ///< NaN and infinity are findings, and not just noted.
};

struct Verdict {
  std::vector<Finding> findings;  ///< None means that all is well.
  int64_t tensors = 0;
  int64_t bytes_read = 0;
  Notes notes;
};

// All of these are collective, and check the checksums of what they read.

/// Reads every record that has a checksum, compares all copies of replicated data, and checks each file against the
/// manifest, if there is one.
[[nodiscard]] Verdict verify(Workspace& workspace, Opened& opened, const VerifyOptions& options = {});

/// Compares by name and value, whatever the layouts. Side files and the state of single processes are compared too, but
/// their differences are notes.
[[nodiscard]] Verdict verify(Workspace& workspace, const Opened& first, const Opened& second,
                             const VerifyOptions& options = {});

/// Compares the parts of the digest that `parts` names.
[[nodiscard]] Verdict verify(Workspace& workspace, const Checkpoint& checkpoint, const Digest& digest, Parts parts,
                             const VerifyOptions& options);

/// Whether the checkpoint can be converted as `request`, which has a template, asks. It reads no bulk data.
[[nodiscard]] Verdict verify_fit(Workspace& workspace, Opened opened, OutputRequest request);

/// Throws if a checksum fails.
[[nodiscard]] Digest digest_of(Workspace& workspace, const Checkpoint& checkpoint, Notes& notes);

}  // namespace reshard
