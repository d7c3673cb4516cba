#!/usr/bin/env python3
"""Times reshard beside `cp -r`, and beside a peer if one is given, and prints a Markdown table.

The contenders take turns on one source in a warm page cache. Each time is a median, and every contender's last output
is compared with the source by `reshard verify`. Some scenarios need torch to make their source.
"""

import argparse
import mmap
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from scenarios import SCENARIOS, Scenario


def touch_free_memory(size: int) -> None:
    """A virtual machine gives free pages back to its host, and whoever uses them next can take three times as long."""
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)  # The page cache draws on the same large blocks.
        for offset in range(0, size, mmap.PAGESIZE):
            memory[offset] = 1


@dataclass
class Contender:
    name: str
    command: list[str]
    launcher: list[str] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    peak_kib: int = 0

    def run(self, memory_log: Path, then_sync: bool) -> None:
        memory_log.write_text("")
        measured = [*self.launcher, "time", "--append", f"--output={memory_log}", "--format=%M", *self.command]
        start = time.perf_counter()
        subprocess.run(measured, check=True, stdout=subprocess.DEVNULL)
        if then_sync:
            subprocess.run(["sync", "--file-system", memory_log], check=True)
        self.seconds.append(time.perf_counter() - start)
        self.peak_kib = max(self.peak_kib, *map(int, memory_log.read_text().split()))

    @property
    def median(self) -> float:
        """The first run only warms the caches."""
        return statistics.median(self.seconds[1:])


def contenders_for(scenario: Scenario, source: Path, output: Path, options: argparse.Namespace) -> list[Contender]:
    words = shlex.split(f"{scenario.convert} {scenario.selection} {options.args}")
    convert = [options.reshard, "convert", str(source), str(output), "--quiet", *words]
    convert += [] if options.sync else ["--no-sync"]
    contenders = [Contender("cp -r", ["cp", "-r", "--reflink=never", str(source), str(output)])]
    for ranks in options.ranks:
        launcher = ["mpirun", "--bind-to", "none", "-n", str(ranks)] if ranks > 1 else []
        contenders.append(Contender(f"reshard, {ranks} rank{'s' * (ranks > 1)}", convert, launcher))
    if options.peer:
        peer = [word.replace("{src}", str(source)).replace("{dst}", str(output)) for word in shlex.split(options.peer)]
        contenders.append(Contender("peer", peer))
    return contenders


def compare(name: str, folder: Path, options: argparse.Namespace) -> None:
    scenario, source, output = SCENARIOS[name], folder / "source", folder / "output"
    scenario = replace(scenario, selection=scenario.selection.format(bench=shlex.quote(str(Path(__file__).parent))))
    asked = int(options.gib * 2**30)
    places = {"reshard": options.reshard, "python": sys.executable, "bench": Path(__file__).parent, "src": source}
    make = [word.format(size=asked, half=asked // 2, **places) for word in shlex.split(scenario.make)]
    subprocess.run(make, check=True)
    size = sum(path.stat().st_size for path in source.rglob("*"))
    contenders = contenders_for(scenario, source, output, options)
    for turn in range(options.repeats + 1):
        for contender in contenders:
            subprocess.run(["sync"], check=True)
            touch_free_memory(size * 3 // 2)
            contender.run(folder / "memory", options.sync)
            if turn == options.repeats:
                selection = [] if contender is contenders[0] else shlex.split(scenario.selection)
                subprocess.run([options.reshard, "verify", source, output, "--quiet", *selection], check=True)
            shutil.rmtree(output)
    for contender in contenders:
        spread = f"{min(contender.seconds[1:]):.2f} to {max(contender.seconds[1:]):.2f}"
        print(
            f"| {name}, {size / 2**20:.0f} MiB | {contender.name} | {contender.median:.2f} | {spread} "
            f"| {contender.median / contenders[0].median:.2f} | {contender.peak_kib / 1024:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"by default all: {', '.join(SCENARIOS)}")
    parser.add_argument("--reshard", default=str(Path(__file__).parents[1] / "build/release/bin/reshard"))
    parser.add_argument("--folder", help="where the data goes for a while; $TMPDIR by default")
    parser.add_argument("--gib", type=float, default=2, help="the size of the source")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1], help="more than one means mpirun")
    parser.add_argument("--args", default="", help="more options for reshard convert")
    parser.add_argument("--sync", action="store_true", help="count the time until the output is durable")
    parser.add_argument("--peer", help="a command that converts {src} into the folder {dst}")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"there is no scenario {min(unknown)}")

    print("| Scenario | Program | Seconds | Range | Ratio to cp | Peak MiB per process |\n|---|---|--:|--:|--:|--:|")
    for name in options.scenarios or SCENARIOS:
        with tempfile.TemporaryDirectory(prefix="reshard-bench-", dir=options.folder) as folder:
            compare(name, Path(folder), options)


if __name__ == "__main__":
    main()
