/// The stage that changes values, where a user has asked for that. It opens the further sources that this takes.
#pragma once

#include "pipeline/open.hpp"
#include "pipeline/workspace.hpp"
#include "transform/select.hpp"

namespace reshard {

struct AverageRequest {
  std::vector<SourceRequest> earlier;  ///< The last source is the one that the command opens.
  std::vector<double> weights;         ///< One for each source, the last included.
  bool normalizes = true;
};

struct ComputeRequest {
  bool dequantizes = false;
  bool merges = false;
  std::string base;     ///< The model that an adapter is merged into, or that completes any other source.
  std::string adapter;  ///< Its name, if the source has several.
  std::optional<AverageRequest> average;

  [[nodiscard]] bool empty() const { return !dequantizes && !merges && base.empty() && !average; }
};

/// All its calls are collective.
class Computing {
 public:
  struct Subject {
    Checkpoint& checkpoint;
    std::string label;
    bool takes_first_copy;
  };

  /// Computes the subject's tensors, which then has the config that is given. `config` is the path of `--config`. With
  /// `is_dry`, no bulk data is read.
  Computing(Workspace& workspace, Subject subject, const ComputeRequest& request, Selection selection,
            const std::string& config, bool is_dry);

  /// In the place of the plain `select`.
  void select(const Selection& selection);
  /// Adds what the source lacks of the base. It comes after the user's rules, which give the source its names.
  void complete();

  /// For the manifest: what was done, and with which sources.
  [[nodiscard]] const Value& record() const { return record_; }
  [[nodiscard]] bool has_merged() const { return record_.has("merge"); }
  /// Null unless an adapter was merged into the model of `--base`.
  [[nodiscard]] Source* merged_base() const {
    return has_merged() && !sources_.empty() ? sources_.front().get() : nullptr;
  }
  [[nodiscard]] std::vector<std::unique_ptr<Source>> take_sources() { return std::move(sources_); }

 private:
  void keep_model(Checkpoint& checkpoint);
  void dequantize_and_configure(Checkpoint& checkpoint, std::optional<DType> dtype);
  Checkpoint open_base();
  void merge();
  void average();
  void spare_what_needs_float32();
  [[nodiscard]] Value description_of(const Checkpoint& checkpoint) const;

  Workspace& workspace_;
  Catalog& catalog_;
  Subject subject_;
  const ComputeRequest& request_;
  Selection selection_;
  bool is_dry_;
  bool has_dequantized_ = false;
  Checkpoint given_;  ///< It has only the side files of `--config`.
  std::optional<Checkpoint> supplier_;
  std::vector<std::unique_ptr<Source>> sources_;
  Value record_ = Value::dict();
};

}  // namespace reshard
