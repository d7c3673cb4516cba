#include <algorithm>

#include "base/text.hpp"
#include "family/meta.hpp"
#include "formats/meta/meta.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/shard_set.hpp"
#include "pytorch/side_files.hpp"
#include "pytorch/state_dict_reader.hpp"
#include "transform/reshape.hpp"
#include "transform/rules/merge_ranks.hpp"

namespace reshard::meta {
namespace {

constexpr const char* query_name = "layers.0.attention.wq.weight";

const Tensor& matrix(const Checkpoint& rank, const char* name) {
  const auto found = std::ranges::find(rank.main().tensors, name, &Tensor::name);
  if (found == rank.main().tensors.end() || found->shape.size() != 2 || found->count() == 0)
    throw input_error("expected the matrix '{}', as Llama has it", name);
  return *found;
}

std::vector<Checkpoint> read_ranks(Source& source, const SourceFiles& files) {
  std::vector<TorchArchive> archives = read_archives(source, files);
  std::vector<Checkpoint> ranks(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    const TensorTree tree = tree_of(std::move(archives[i]), source.catalog());
    blame(files[i]->path, [&] {
      StateDictReader{ranks[i], tree, source.catalog(), {.is_final = true}}.take_model(tree.root);
      std::ignore = matrix(ranks[i], query_name);
    });
  }
  return ranks;
}

/// The files do not record how many there are, but each has its share of the heads.
void check_none_is_missing(const SourceFiles& files, int64_t rows, const family::MetaParams& params) {
  std::vector<int64_t> ranks;
  for (const SourceFile* file : files) ranks.push_back(parse_count(split(file->name, '.')[1]).value_or(-1));
  const int64_t all_rows = params.count("n_heads") * params.head_size();
  if (all_rows % rows != 0)
    throw file_error(files.front()->path, "has {} rows of queries, which does not divide the {} rows that {} gives",
                     rows, all_rows, family::meta_params_name);
  if (!std::ranges::is_sorted(order_by_rank(files, ranks, all_rows / rows, "the model")))
    throw input_error("has its files in several folders, out of order; name those in the order of the ranks");
}

void refuse_copies(const std::vector<Checkpoint>& ranks, const SourceFiles& files, const Catalog& catalog) {
  for (size_t i = 0; i < ranks.size(); ++i) {
    for (size_t other = 0; other < i; ++other) {
      if (have_equal_content(matrix(ranks[i], query_name).pieces, matrix(ranks[other], query_name).pieces, catalog) ==
          true)
        throw file_error(files[i]->path, "has the same weights as {}; restore this rank's own file",
                         files[other]->name);
    }
  }
}

/// The others are kept for `verify` to compare.
void keep_first_of_each_head(Tensor& tensor, const family::MetaParams& params, int64_t ranks) {
  const int64_t rows = params.head_size();
  const int64_t heads = params.key_value_heads();
  if (ranks <= heads || ranks % heads != 0 || tensor.shape.empty() || tensor.shape[0] != ranks * rows) return;
  const auto copy = [&](int64_t number) {
    std::vector<Tensor> parts;
    for (int64_t head = 0; head < heads; ++head)
      parts.push_back(slice(tensor, 0, (head * (ranks / heads) + number) * rows, rows));
    return concatenate(parts, 0);
  };
  Tensor first = copy(0);
  for (int64_t number = 1; number < ranks / heads; ++number)
    std::ranges::copy(copy(number).pieces, std::back_inserter(first.replicas));
  tensor = std::move(first);
}

}  // namespace

bool detect(Source& source, const ReadOptions& /*options*/) {
  return std::ranges::any_of(source.files(),
                             [](const SourceFile* file) { return matches_glob(file_glob, file->name); });
}

Checkpoint read(Source& source, const ReadOptions& options) {
  SourceFiles files = source.files();
  std::erase_if(files, [](const SourceFile* file) { return !matches_glob(file_glob, file->name); });
  Checkpoint described;
  const SourceFiles beside = source.neighbours();
  if (const auto file = std::ranges::find(beside, family::meta_params_name, &SourceFile::name); file != beside.end())
    add_side_file(described, source, **file, (*file)->name);
  const family::MetaParams params = family::MetaParams::of(described, source.catalog());

  std::vector<Checkpoint> ranks = read_ranks(source, files);
  check_none_is_missing(files, matrix(ranks.front(), query_name).shape[0], params);
  refuse_copies(ranks, files, source.catalog());
  const int64_t axis = matrix(ranks.front(), family::meta_embedding).shape[1] == params.count("dim") ? 0 : 1;
  Checkpoint checkpoint =
      merge_ranks(std::move(ranks), params.split_rules(axis, options.rules), options.parts, source.catalog());
  for (Tensor& tensor : checkpoint.main().tensors) {
    if (family::is_key_or_value(tensor.name)) keep_first_of_each_head(tensor, params, std::ssize(files));
  }
  checkpoint.side_files = std::move(described.side_files);
  if (files.size() > 1)
    checkpoint.native = Value::dict({{"format", format_name}, {"version", native_version}, {"embedding_axis", axis}});
  return checkpoint;
}

const Format format{.name = format_name,
                    .summary = "Meta's Llama: consolidated.NN.pth and params.json",
                    .kind = Format::Kind::model,
                    .detect = detect,
                    .read = read,
                    .writer = {.prepare = prepare, .lay_out = lay_out, .settings = settings},
                    .dialect = family::Dialect::meta,
                    .holds_slices = true,
                    .has_ranks_by_name = true};

}  // namespace reshard::meta
