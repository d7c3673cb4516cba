"""Holds the code to the layers that src/CMakeLists.txt declares, and to what formats and families alone may know."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Libraries that one layer wraps, so that no other needs to know of them.
WRAPPED = {
    "mpi.h": "comm",
    "nccl.h": "comm",
    "nlohmann/json.hpp": "codec",
    "yaml-cpp/yaml.h": "codec",
    "curl/curl.h": "bucket",
    "hdf5.h": "formats",
}


def declared_layers(sources: Path) -> dict[str, set[str]]:
    """Each layer, with those that it may include."""
    calls = re.findall(r"reshard_layer\(([^)]*)\)", (sources / "CMakeLists.txt").read_text())
    layers = {}
    for call in calls:
        name, *used = re.split(r"\bPUBLIC\b|\bPRIVATE\b", call)[0].replace("USES", "").split()
        layers[name] = {name, *used, "reshard"}
    return layers


def format_of(path: Path) -> str | None:
    """The format whose own folder has a file, given relative to the sources."""
    is_in_one = path.parts[0] == "formats" and len(path.parts) > 2 and path.parts[1] != "shared"
    return path.parts[1] if is_in_one else None


def wrong_includes(path: Path, text: str, layers: dict[str, set[str]]) -> Iterator[str]:
    layer = path.parts[0]
    for bracket, header in re.findall(r'^#include ([<"])(.+)[>"]', text, re.MULTILINE):
        if bracket == '"' and header.split("/")[0] not in layers.get(layer, ()):
            yield f"the layer {layer} may not include {header}"
        if WRAPPED.get(header, layer) != layer:
            yield f"only the layer {WRAPPED[header]} may include {header}"
        if format_of(Path(header)) not in (None, format_of(path)) and path != Path("formats/table.cpp"):
            yield f"only its own format and the table may include {header}"
        if header.startswith("formats/shared/") and layer != "formats":
            yield f"only formats may include {header}"


def architectures(sources: Path) -> set[str]:
    """The model types and classes of the families, but for those that are also the name of a format."""
    families = {path.stem: json.loads(path.read_text()) for path in sources.glob("family/data/*.json")}
    names = {name for stem, data in families.items() if "class" in data for name in (stem, data["class"])}
    return names - {path.name for path in sources.glob("formats/*")}


def wrong_knowledge(path: Path, text: str, names: set[str]) -> Iterator[str]:
    code = re.sub(r"^\s*//.*|\s//.*", "", text, flags=re.MULTILINE)
    if path.parts[0] != "family":
        for word in sorted(set(re.findall(r'"(\w+)"', code)) & (names | {"model_type"})):
            yield f'only the layer family may know of "{word}"'
    if path.parts[0] != "formats":
        for use in re.findall(r'\bnative(?:\.|->)(?!(?:get|at)\("format"\))\w+\([^)]*\)|[.>]native_of\(', code):
            if path != Path("model/checkpoint.cpp"):  # It has native_of, which checks the version.
                yield f"only formats may look inside native: {use}"


def faults(sources: Path) -> Iterator[str]:
    layers, names = declared_layers(sources), architectures(sources)
    for path in sorted(sources.rglob("*.[ch]pp")):
        own, text = path.relative_to(sources), path.read_text()
        for fault in (*wrong_includes(own, text, layers), *wrong_knowledge(own, text, names)):
            yield f"{path}: {fault}"


if __name__ == "__main__":
    found = list(faults(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "src"))
    sys.exit("\n".join(found) if found else 0)
