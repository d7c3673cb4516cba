#include "commands/average.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "base/text.hpp"
#include "commands/writing.hpp"
#include "pipeline/steps.hpp"

namespace reshard::cli {
namespace {

std::vector<double> weights_of(const Arguments& arguments, size_t sources) {
  if (!arguments.has("weights")) return std::vector<double>(sources, 1);  // NOLINT(modernize-return-braced-init-list)
  std::vector<double> weights;
  for (const std::string& word : split(join(arguments.texts("weights"), ","), ',')) {
    const std::string_view text = trimmed(word).substr(trimmed(word).starts_with('+') ? 1 : 0);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), weights.emplace_back());
    if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(weights.back()))
      throw usage_error("--weights expects numbers with commas between them, as in 1,2,0.5, found '{}'", word);
  }
  if (weights.size() != sources)
    throw usage_error("--weights expects one number for each source ({} in all), found {}", sources, weights.size());
  const auto add_size = [](double sum, double weight) { return sum + std::abs(weight); };
  const double size = std::accumulate(weights.begin(), weights.end(), 0.0, add_size);
  if (!std::isfinite(size)) throw usage_error("--weights are too large to be added up");
  if (!arguments.has("no-normalize") && std::abs(std::accumulate(weights.begin(), weights.end(), 0.0)) <= 1e-12 * size)
    throw usage_error("--weights add up to zero, so they cannot be normalised; add --no-normalize for a plain sum");
  return weights;
}

/// The oldest comes first.
std::vector<SourceRequest> last_steps(const Call& call, Workspace& workspace, const SourceRequest& request, int count) {
  Run run(workspace, request);
  const int64_t newest = run.choose(call.arguments.text("step", "newest-complete")).number;
  std::vector<SourceRequest> sources;
  std::vector<std::string> names;
  std::set<int64_t> numbers;
  for (const Step& step : run.steps()) numbers.insert(step.number);
  for (auto number = numbers.rbegin(); number != numbers.rend() && std::ssize(sources) < count; ++number) {
    if (*number > newest) {
      if (!call.arguments.has("step"))
        call.console.event(fmt::format("step {} is not complete, and is left out", *number), false);
      continue;
    }
    const Step& step = run.examine(&run.choose(std::to_string(*number)) - run.steps().data());
    if (!step.is_complete)
      throw file_error(request.paths.front(),
                       "has the step '{}', which is not complete ({}); name the steps to average", step.name,
                       step.problem);
    sources.insert(sources.begin(), run.request_for(step))->read.is_of_run = true;
    names.insert(names.begin(), step.name);
  }
  if (std::ssize(sources) < count)
    throw file_error(request.paths.front(), "expected {} complete steps for --last, found {}", count, list_some(names));
  call.console.event(fmt::format("the steps to average are {}", list_some(names, names.size())), false);
  return sources;
}

Exit run_average(const Call& call) {
  if (!call.arguments.has("out")) throw usage_error("average expects a destination: reshard average SRC... --out DST");
  const Destination destination = destination_of(call.arguments, call.arguments.text("out"));
  OutputRequest output = output_request(call);
  Workspace workspace = workspace_of(call);
  Conversion conversion;
  Opened last = open_for_average(call, workspace, call.arguments.operands(), output.computed);
  describe_conversion(workspace, std::move(last), output, conversion);
  return write_and_report(call, workspace, conversion, destination);
}

}  // namespace

OptionGroup average_options() {
  return {"Average",
          {{"weights", "W,W...", "one for each source, in their order; equal by default"},
           {"no-normalize", "", "do not divide by the sum of the weights"},
           {"last", "N", "the one source is a run: take its last N complete steps, or those that end with --step"}}};
}

Opened open_for_average(const Call& call, Workspace& workspace, const std::vector<std::string>& paths,
                        ComputeRequest& request) {
  const std::optional<int> last = call.arguments.count("last");
  if (last ? paths.size() != 1 : paths.size() < 2)
    throw usage_error("an average expects two sources or more, or one run with --last N; found {}{}",
                      counted(std::ssize(paths), "source"), last ? " and --last" : "");
  if (request.merges || !request.base.empty()) throw usage_error("an average takes neither --merge nor --base");
  std::vector<double> weights = weights_of(call.arguments, last ? *last : paths.size());
  std::vector<SourceRequest> sources;
  if (last) sources = last_steps(call, workspace, source_request(call, paths), *last);
  for (const std::string& path : std::span(paths).first(last ? 0 : paths.size()))
    sources.push_back(source_request(call, workspace, {path}));
  Opened opened = open_checkpoint(workspace.inputs, sources.back());
  sources.pop_back();
  request.average = {std::move(sources), std::move(weights), !call.arguments.has("no-normalize")};
  return opened;
}

Command average_command() {
  OptionGroup own = average_options();
  own.options.insert(own.options.begin(), {"out", "DST", "the folder to write"});
  own.options.push_back(compute_options().options.front());
  return {.name = "average",
          .operands = "SRC... --out DST",
          .summary = "write the mean of several checkpoints' weights",
          .details =
              "The sources may have different formats and layouts. Their master weights are summed in float64.\n"
              "The output has no optimizer, and is a model folder if there is a config.json.",
          .examples = {"reshard average run/step800 run/step900 run/step1000 --out mean",
                       "mpirun -n 8 reshard average run --last 5 --out mean --to hf --config base-model",
                       "reshard average base tuned --weights 0.3,0.7 --out blend"},
          .options = {own, output_options(), selection_options(), source_options(), destination_options(),
                      run_options(), bucket_options()},
          .run = run_average};
}

}  // namespace reshard::cli
