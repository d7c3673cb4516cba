"""Refuses an include that points the wrong way between the layers that src/CMakeLists.txt declares."""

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


def faults(sources: Path) -> Iterator[str]:
    layers = declared_layers(sources)
    for path in sorted(sources.rglob("*.[ch]pp")):
        layer = path.relative_to(sources).parts[0]
        for bracket, header in re.findall(r'^#include ([<"])(.+)[>"]', path.read_text(), re.MULTILINE):
            if bracket == '"' and header.split("/")[0] not in layers.get(layer, ()):
                yield f"{path}: the layer {layer} may not include {header}"
            if WRAPPED.get(header, layer) != layer:
                yield f"{path}: only the layer {WRAPPED[header]} may include {header}"


if __name__ == "__main__":
    found = list(faults(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "src"))
    sys.exit("\n".join(found) if found else 0)
