"""Adds the licences to a repaired wheel, and makes the tarball of it: finish.py WHEEL TOOLS MAN_PAGE DESTINATION."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
# A library under the LGPL is a shared one of its own, which a user can replace.
ALLOWED = re.compile(r"MIT|0BSD|BSD-[23]-Clause|Apache-2\.0|BSL-1\.0|Zlib|curl|bzip2-1\.0\.6|LGPL-2\.1-(only|or-later)")
COMPILED_IN = ["fmt", "libboost-headers", "nlohmann_json", "yaml-cpp-static"]


def package_of(library: Path, packages: dict[str, Any]) -> str:
    """auditwheel has put a hash into the library's name."""
    original = "lib/" + re.sub(r"-[0-9a-f]{8}(?=\.so)", "", library.name)
    return next(name for name, package in packages.items() if original in package["files"])


def copy_licences(libraries: Path, tools: Path, folder: Path) -> None:
    packages = {one["name"]: one for one in (json.loads(path.read_text()) for path in tools.glob("conda-meta/*.json"))}
    lines = ["pugixml: MIT"]
    (folder / "pugixml").mkdir(parents=True)
    shutil.copy(tools / "pugixml/copyright", folder / "pugixml")
    for name in sorted({package_of(library, packages) for library in libraries.iterdir()} | set(COMPILED_IN)):
        package = packages[name]
        if not ALLOWED.fullmatch(package["license"]):
            raise SystemExit(f"{name} has the licence {package['license']}, which may not be bundled")
        shutil.copytree(Path(package["extracted_package_dir"], "info/licenses"), folder / name)
        lines.append(f"{name} {package['version']}: {package['license']}")
    lines.append("libstdc++ is compiled in under the GCC Runtime Library Exception.")
    lines.append("All but pugixml are conda-forge's builds, whose recipes name their sources.")
    (folder / "README.txt").write_text("\n".join(lines) + "\n")


def write_tarball(unpacked: Path, licences: Path, man_page: Path, destination: Path) -> Path:
    root = unpacked.with_name("tarball") / f"{unpacked.name}-linux-x86_64"
    for source, target in [
        (unpacked / "reshard/bin", "bin"),
        (unpacked / "reshard/lib", "lib"),
        (unpacked / "reshard.libs", "lib/reshard"),
        (licences, "share/doc/reshard/licenses"),
        (ROOT / "docs", "share/doc/reshard/docs"),
        (ROOT / "slurm", "share/reshard/slurm"),
    ]:
        shutil.copytree(source, root / target, dirs_exist_ok=True)
    for source, target in [
        (ROOT / "README.md", "share/doc/reshard/README.md"),
        (ROOT / "apps/reshard/completion.bash", "share/bash-completion/completions/reshard"),
        (man_page, "share/man/man1/reshard.1"),
    ]:
        (root / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / target)
    search = ["--force-rpath", "--set-rpath", "$ORIGIN/../lib/reshard"]
    subprocess.run(["patchelf", *search, str(root / "bin/reshard")], check=True)
    return Path(shutil.make_archive(str(destination / root.name), "gztar", root.parent, root.name))


def main() -> None:
    wheel, tools, man_page, destination = map(Path, sys.argv[1:])
    destination.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["wheel", "unpack", "--dest", scratch, str(wheel)], check=True, stdout=subprocess.DEVNULL)
        (unpacked,) = Path(scratch).iterdir()
        licences = next(unpacked.glob("*.dist-info")) / "licenses"
        copy_licences(unpacked / "reshard.libs", tools, licences / "bundled")
        packing = ["wheel", "pack", "--dest-dir", str(destination), str(unpacked)]
        subprocess.run(packing, check=True, stdout=subprocess.DEVNULL)
        print(destination / wheel.name, write_tarball(unpacked, licences, man_page, destination.resolve()), sep="\n")


if __name__ == "__main__":
    main()
