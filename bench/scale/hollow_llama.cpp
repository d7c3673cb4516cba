/// hollow_llama FOLDER 70B|405B SHARDS
///
/// Writes the ZeRO-3 checkpoint of a Llama 3 with AdamW, with holes in place of its values. It takes little space and
/// has all its metadata, so it can be planned for, but not converted.
#include <fstream>
#include <map>

#include "base/parallel.hpp"
#include "base/text.hpp"
#include "formats/format.hpp"
#include "pipeline/sample.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

struct Llama {
  int64_t layers;
  int64_t hidden;
  int64_t inner;
};

std::vector<NamedShape> weights_of(const Llama& model) {
  constexpr int64_t vocabulary = 128'256;
  constexpr int64_t key_rows = 1024;
  const auto [layers, hidden, inner] = model;
  const std::vector<NamedShape> of_layer{
      {"self_attn.q_proj", {hidden, hidden}},   {"self_attn.k_proj", {key_rows, hidden}},
      {"self_attn.v_proj", {key_rows, hidden}}, {"self_attn.o_proj", {hidden, hidden}},
      {"mlp.gate_proj", {inner, hidden}},       {"mlp.up_proj", {inner, hidden}},
      {"mlp.down_proj", {hidden, inner}},       {"input_layernorm", {hidden}},
      {"post_attention_layernorm", {hidden}}};
  std::vector<NamedShape> weights{{"model.embed_tokens.weight", {vocabulary, hidden}}};
  for (int64_t layer = 0; layer < layers; ++layer) {
    for (const auto& [name, shape] : of_layer)
      weights.push_back({fmt::format("model.layers.{}.{}.weight", layer, name), shape});
  }
  weights.push_back({"model.norm.weight", {hidden}});
  weights.push_back({"lm_head.weight", {vocabulary, hidden}});
  return weights;
}

/// Checksums stay zero, which stands for none.
void write_hollow(const std::string& path, const FileContent& content, const Catalog& catalog) {
  local_storage().make_folder(parent_of(path));
  std::ofstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  for (const Extent& extent : content.extents_in({0, content.size()})) {
    const auto* region = std::get_if<const Region*>(&extent.content);
    if (const auto* bytes = std::get_if<std::string_view>(&extent.content)) file.seekp(extent.range.begin) << *bytes;
    if (region != nullptr && (*region)->tensor->shape.empty())
      file.seekp(extent.range.begin) << *catalog.bytes_of((*region)->tensor->pieces.front().record);
  }
}

void write_checkpoint(const std::string& folder, const std::string& size, int shards) {
  const std::map<std::string, Llama> models{{"70B", {80, 8192, 28'672}}, {"405B", {126, 16'384, 53'248}}};
  Catalog catalog;
  Checkpoint checkpoint = make_sample(weights_of(models.at(size)), true, catalog);
  checkpoint.training_dtype = DType::bfloat16;
  const Layout layout = format_named("deepspeed").writer.lay_out(checkpoint, {shards, Value::dict(), catalog});
  parallel_for(layout.files.size(), 2, [&](size_t i, int /*thread*/) {
    write_hollow(join_path(folder, layout.files[i].name), layout.files[i].describe(), catalog);
  });
  for (const Pointer& pointer : layout.pointers)
    local_storage().put(join_path(folder, pointer.name), pointer.target, Durability::unsynced);
}

}  // namespace
}  // namespace reshard

// NOLINTNEXTLINE(bugprone-exception-escape): the message of an uncaught exception will do here
int main(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  reshard::write_checkpoint(words.at(1), words.at(2), std::stoi(words.at(3)));
}
