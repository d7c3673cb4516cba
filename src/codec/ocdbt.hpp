/// OCDBT, TensorStore's database: a manifest that names the root of a B-tree, whose leaves hold or point to values.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "base/arithmetic.hpp"

namespace reshard::ocdbt {

/// Of a manifest or a node, packed or not. It is the limit that Orbax sets.
inline constexpr int64_t most_node_bytes = 100'000'000;

struct NodePlace {
  std::string file;    ///< From the database's folder.
  std::string base;    ///< What the node's own file names start with.
  std::string prefix;  ///< What its keys start with.
  Range range;
  int height = 0;

  auto fields() { return std::tie(file, base, prefix, range, height); }
};

struct Root {
  NodePlace node;
  int64_t keys = 0;  ///< Without any, there is no node.

  auto fields() { return std::tie(node, keys); }
};

struct Entry {
  std::string key;
  std::string file;  ///< Empty for a value that lies in the node.
  Range range;
  std::string bytes;

  auto fields() { return std::tie(key, file, range, bytes); }
};

/// A leaf has entries, and any other node has children.
struct Node {
  std::vector<Entry> entries;
  std::vector<NodePlace> children;

  auto fields() { return std::tie(entries, children); }
};

/// That of the latest version.
[[nodiscard]] Root parse_manifest(std::string_view bytes);
[[nodiscard]] Node parse_node(std::string_view bytes, const NodePlace& place);

/// The whole of a manifest's file, and of the file with its one node.
struct Database {
  std::string manifest;
  std::string node;
};

inline constexpr std::string_view manifest_magic = "\x0c\xdb\x3a\x2a";
inline constexpr std::string_view node_magic = "\x0c\xdb\x20\xde";

/// One version with one leaf, uncompressed. Throws if the leaf would be larger than Orbax allows.
[[nodiscard]] Database write_database(std::vector<Entry> entries, const std::string& node_file);

}  // namespace reshard::ocdbt
