#include <algorithm>

#include "api/session.hpp"
#include "codec/pickle.hpp"
#include "commands/requests.hpp"
#include "model/value_walk.hpp"
#include "pipeline/read_region.hpp"

namespace reshard {
namespace {

/// The entries of a dict that hold only numbers, text and containers of those.
Value plain_entries(const Value& dict) {
  Value plain = Value::dict();
  for (const auto& [key, value] : dict.entries()) {
    bool is_plain = true;
    visit(Value::tuple({key, value}), [&](const Value& part) {
      is_plain = is_plain && !part.is_tensor() && !part.is_object() && part.kind() != Value::Kind::global;
    });
    if (is_plain) plain.set(key, value);
  }
  return plain;
}

bool lies_inside(const Box& box, const Dims& shape) {
  bool fits = box.origin.size() == shape.size() && box.shape.size() == shape.size();
  for (size_t axis = 0; fits && axis < shape.size(); ++axis)
    fits = box.origin[axis] >= 0 && box.shape[axis] >= 0 && box.shape[axis] <= shape[axis] - box.origin[axis];
  return fits;
}

}  // namespace

struct Reader::State {
  explicit State(const Control& control) : session(control) {}

  void open(const cli::Call& call) {
    workspace.reset(new Workspace(cli::workspace_of(call)));  // It cannot be moved, as make_unique would want.
    Inputs& inputs = workspace->inputs;
    opened = open_checkpoint(inputs, cli::source_request(call, *workspace, call.arguments.operands()));
    cli::transform_as_asked(call, *workspace, opened, cli::compute_request(call.arguments));
    for (const auto* part : {&opened.checkpoint.main().tensors, &opened.checkpoint.main().optimizer().tensors}) {
      for (const Tensor& tensor : *part) {
        if (!positions.emplace(tensor.key(), tensors.size()).second)
          throw file_error(opened.source->label(), "has two tensors with the key '{}'; use --only", tensor.key());
        tensors.push_back(&tensor);
        infos.push_back({tensor.name,
                         tensor.slot,
                         std::string(name_of(tensor.dtype)),
                         {tensor.shape.begin(), tensor.shape.end()},
                         tensor.tied_to});
      }
    }
  }

  Session session;
  std::unique_ptr<Workspace> workspace;
  Opened opened;
  std::vector<const Tensor*> tensors;
  std::vector<TensorInfo> infos;
  std::unordered_map<std::string, size_t> positions;
};

Reader::Reader(const std::string& source, const Options& options, const Control& control)
    : state_(std::make_shared<State>(control)) {
  state_->session.run({cli::source_options(), cli::selection_options(), cli::compute_options(), cli::run_options(),
                       cli::bucket_options()},
                      options, {source}, [&](const cli::Call& call) {
                        state_->open(call);
                        return cli::Exit::done;
                      });
}

std::string Reader::format() const { return state_->opened.checkpoint.format; }

std::optional<int64_t> Reader::step() const { return state_->opened.checkpoint.step; }

const std::vector<TensorInfo>& Reader::tensors() const { return state_->infos; }

const TensorInfo* Reader::find(const std::string& key) const {
  const auto found = state_->positions.find(key);
  return found == state_->positions.end() ? nullptr : &state_->infos[found->second];
}

void Reader::read(const std::string& key, const std::vector<int64_t>& origin, const std::vector<int64_t>& shape,
                  std::span<std::byte> into) const {
  if (find(key) == nullptr) throw usage_error("the checkpoint has no tensor '{}'", key);
  const Region region{state_->tensors[state_->positions.at(key)],
                      {{origin.begin(), origin.end()}, {shape.begin(), shape.end()}}};
  if (!lies_inside(region.box, region.tensor->shape)) {
    throw usage_error("'{}' has the shape {}, so a part of shape {} at {} does not lie inside it", key,
                      to_string(region.tensor->shape), to_string(region.box.shape), to_string(region.box.origin));
  }
  if (std::ssize(into) != region.size_bytes())
    throw usage_error("expected room for {} bytes of '{}', found {}", region.size_bytes(), key, into.size());
  read_region(*state_->workspace, state_->opened.checkpoint, region, reinterpret_cast<char*>(into.data()));
}

int64_t Reader::bytes_read() const { return state_->workspace->inputs.files.bytes_read(); }

std::string Reader::plain_state() const {
  const Checkpoint& checkpoint = state_->opened.checkpoint;
  Value groups = Value::list();
  for (const ParameterGroup& group : checkpoint.main().optimizer().groups) {
    Value options = plain_entries(group.options);
    options.set("params", Value::list_of(group.parameters));
    groups.push_back(options);
  }
  return pickle(Value::dict({{"param_groups", groups}, {"state", plain_entries(checkpoint.state)}}));
}

}  // namespace reshard
