#include "commands/plan_page.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/text.hpp"

namespace reshard::cli {
namespace {

constexpr int64_t most_cells = 32;  ///< Along each side of a matrix.
constexpr int64_t most_bars = 128;
constexpr size_t most_tensors = 2000;

constexpr std::string_view style = R"(
:root { color-scheme: light dark; --ink: 37 99 235; font: 14px/1.4 system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem } h2 { font-size: 1.1rem; margin: 2rem 0 .3rem } p { margin: .3rem 0 }
table { border-collapse: collapse } th, td { padding: .1rem 1.2rem .1rem 0; text-align: left }
.wide { overflow-x: auto }
.matrix th { font: 12px ui-monospace, monospace; padding: 0 .4rem 0 0; text-align: right; white-space: nowrap }
.matrix th div { max-inline-size: 25rem; overflow: hidden; text-overflow: ellipsis }
.matrix thead th { padding: 0 0 .4rem; vertical-align: bottom }
.matrix thead div { writing-mode: vertical-rl; margin: auto }
.matrix td { min-width: 18px; height: 18px; padding: 0; border: 1px solid #8883; background: rgb(var(--ink) / var(--v, 0)) }
.bars { display: flex; gap: 1px; height: 4rem; align-items: end; border-bottom: 1px solid #888; margin-bottom: .8rem }
.bars div { flex: 1; max-width: 4rem; height: calc(var(--v) * 100%); background: rgb(var(--ink)) }
)";

/// Many things, in runs of neighbours that are few enough to draw.
class Bins {
 public:
  Bins(std::vector<std::string> names, int64_t most)
      : names_(std::move(names)), width_(std::max<int64_t>(divide_up(std::ssize(names_), most), 1)) {}

  [[nodiscard]] int64_t count() const { return divide_up(std::ssize(names_), width_); }
  [[nodiscard]] int64_t of(int64_t thing) const { return thing / width_; }
  [[nodiscard]] std::string label(int64_t bin) const {
    const int64_t more = std::min(width_, std::ssize(names_) - bin * width_) - 1;
    return escape_markup(names_[bin * width_]) + (more == 0 ? "" : fmt::format(" +{}", more));
  }

 private:
  std::vector<std::string> names_;
  int64_t width_;
};

using Amounts = std::map<std::pair<int64_t, int64_t>, int64_t>;

double share_of(int64_t bytes, int64_t most) {
  return static_cast<double>(bytes) / static_cast<double>(std::max<int64_t>(most, 1));
}

std::string matrix(std::string_view id, const Amounts& amounts, const Bins& rows, const Bins& columns) {
  Amounts cells;
  int64_t most = 0;
  for (const auto& [place, bytes] : amounts)
    most = std::max(most, cells[{rows.of(place.first), columns.of(place.second)}] += bytes);
  std::string html = fmt::format(
      "<p>The strongest cell has {}. A label with +N stands for N more that follow it.</p>\n"
      "<div class=wide><table class=matrix id={}><thead><tr><th>",
      format_size(most), id);
  for (int64_t column = 0; column < columns.count(); ++column)
    html += fmt::format("<th><div>{}</div>", columns.label(column));
  html += "</thead>\n";
  for (int64_t row = 0; row < rows.count(); ++row) {
    html += fmt::format("<tr><th><div>{}</div>", rows.label(row));
    for (int64_t column = 0; column < columns.count(); ++column) {
      const int64_t bytes = cells[{row, column}];
      html += bytes == 0 ? "<td>"
                         : fmt::format(R"(<td style="--v:{:.2f}" data-bytes={} title="{} to {}: {}">)",
                                       0.12 + 0.88 * share_of(bytes, most), bytes, rows.label(row),
                                       columns.label(column), format_size(bytes));
    }
    html += '\n';
  }
  return html + "</table></div>\n";
}

std::string bars(std::string_view verb, const std::vector<RankLoad>& loads, int64_t RankLoad::* kind,
                 const Bins& bins) {
  std::vector<int64_t> heights(bins.count());
  int64_t total = 0;
  for (int64_t rank = 0; rank < std::ssize(loads); ++rank) {
    heights[bins.of(rank)] = std::max(heights[bins.of(rank)], loads[rank].*kind);
    total += loads[rank].*kind;
  }
  const int64_t most = std::ranges::max(heights);
  std::string html = fmt::format("<p><b>{}:</b> {} in all, {} on average, and {} by the busiest rank</p>\n", verb,
                                 format_size(total), format_size(total / std::ssize(loads)), format_size(most));
  if (total == 0) return html;
  html += "<div class=bars>";
  for (int64_t bin = 0; bin < bins.count(); ++bin) {
    html += fmt::format(R"(<div style="--v:{:.3f}" title="{}: {}"></div>)", share_of(heights[bin], most),
                        bins.label(bin), format_size(heights[bin]));
  }
  return html + "</div>\n";
}

std::string tensor_list(const Checkpoint& checkpoint) {
  const size_t count = checkpoint.main().tensors.size();
  std::string html = fmt::format(
      "<details><summary>{}{}</summary><table id=tensors><tr><th>Name<th>Type<th>Shape<th>Size<th>Source pieces\n",
      count > most_tensors ? fmt::format("The first {} of ", most_tensors) : "",
      counted(std::ssize(checkpoint.main().tensors), "model tensor"));
  for (const Tensor& tensor : std::span(checkpoint.main().tensors).first(std::min(count, most_tensors))) {
    html += fmt::format("<tr><td>{}<td>{}<td>{}<td>{}<td>{}\n", escape_markup(tensor.name), name_of(tensor.dtype),
                        to_string(tensor.shape), format_size(tensor.size_bytes()), tensor.pieces.size());
  }
  return html + "</table></details>\n";
}

/// Files of one kind belong together, as a hundred optimizer shards do between which the model's shards are sorted.
std::pair<std::string, size_t> kind_and_length(std::string name) {
  const size_t length = name.size();
  std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
  return {name, length};
}

/// Numbers the files that take part, and returns their names in that order, less the folder that they share.
std::vector<std::string> put_in_order(std::map<int64_t, int64_t>& places,
                                      const std::function<std::string(int64_t)>& name_of_file) {
  std::vector<std::tuple<std::pair<std::string, size_t>, std::string, int64_t>> files;
  for (const auto& entry : places) {
    const std::string name = name_of_file(entry.first);
    files.emplace_back(kind_and_length(name), name, entry.first);
  }
  std::ranges::sort(files);
  std::vector<std::string> names;
  for (const auto& [kind, name, file] : files) {
    places[file] = std::ssize(names);
    names.push_back(name);
  }
  std::string folder = names.empty() ? "" : names.front().substr(0, names.front().rfind('/') + 1);
  while (!std::ranges::all_of(names, [&](const std::string& name) { return name.starts_with(folder); }))
    folder.resize(folder.size() < 2 ? 0 : folder.rfind('/', folder.size() - 2) + 1);
  for (std::string& name : names) name.erase(0, folder.size());
  return names;
}

std::string feeding(const Amounts& by_file, const Workspace& workspace, const Conversion& conversion) {
  std::map<int64_t, int64_t> sources;
  std::map<int64_t, int64_t> targets;
  for (const auto& entry : by_file) sources[entry.first.first] = targets[entry.first.second] = 0;
  const Bins rows(put_in_order(sources, [&](int64_t file) { return workspace.inputs.files.path(FileId(file)); }),
                  most_cells);
  const Bins columns(put_in_order(targets, [&](int64_t file) { return conversion.layout.files[file].name; }),
                     most_cells);
  Amounts placed;
  for (const auto& [files, bytes] : by_file) placed[{sources[files.first], targets[files.second]}] = bytes;
  return matrix("feeding", placed, rows, columns);
}

}  // namespace

PlanPage page_of_plan(const Workspace& workspace, const Conversion& conversion, int ranks, const std::string& summary) {
  Amounts by_file;
  Amounts by_rank;
  Estimate plan = estimate(workspace, conversion, ranks, [&](const Flow& flow) {
    for (const FileId source : workspace.inputs.catalog.files_of(flow.record))
      by_file[{source, flow.file}] += flow.bytes;
    if (flow.reader != flow.writer) by_rank[{flow.reader, flow.writer}] += flow.bytes;
  });
  std::vector<std::string> rank_names;
  for (int rank = 0; rank < ranks; ++rank) rank_names.push_back(fmt::format("rank {}", rank));

  std::string html = fmt::format(
      "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width\">\n"
      "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
      "<title>Plan for {0}</title><style>{1}</style>\n<h1>{2}</h1>\n<p>From {0}, on {3}, with the transport {4}.</p>\n",
      escape_markup(conversion.label()), style, escape_markup(summary), counted(ranks, "rank"),
      name_of(plan.transport));
  for (const Note& note : conversion.manifest.notes.all())
    html += fmt::format("<p><b>{}:</b> {}</p>\n", note.kind, escape_markup(note.text));
  html += "<h2>Which source files (rows) feed which output files (columns)</h2>\n";
  html += feeding(by_file, workspace, conversion) + "<h2>The load on each rank</h2>\n";
  if (ranks > most_bars) html += "<p>Each bar shows the busiest of several ranks.</p>\n";
  for (const auto& [verb, kind] :
       {std::pair("Read", &RankLoad::read), {"Sent", &RankLoad::sent}, {"Written", &RankLoad::written}})
    html += bars(verb, plan.loads, kind, {rank_names, most_bars});
  html += "<h2>Traffic from rank (rows) to rank (columns)</h2>\n";
  html += by_rank.empty() ? "<p>None: each rank reads what it writes.</p>\n"
                          : matrix("traffic", by_rank, {rank_names, most_cells}, {rank_names, most_cells});
  return {std::move(plan), html + "<h2>Tensors</h2>\n" + tensor_list(conversion.checkpoint)};
}

}  // namespace reshard::cli
