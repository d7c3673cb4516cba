"""Lets the commands of some rows take turns on one source."""

import contextlib
import mmap
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import TypedDict

from minio import Traffic, running_minio
from rows import FAR, Command, Row

SLOW_TURNS = 3
NOISY_TURNS = 11
NOISY_MEDIAN = 1.25  # Times the fastest turn.


class Runs(TypedDict):
    seconds: list[float]
    peak_kib: int
    traffic: list[int]  # Of the last turn, as the relay tells it.


def touch_free_memory(size: int) -> None:
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)  # The page cache draws on the same large blocks.
        for offset in range(0, size, 16 * mmap.PAGESIZE):
            memory[offset] = 1


def shell(line: str, folder: Path) -> None:
    result = subprocess.run(["bash", "-ec", line], cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"{line}\nexited with {result.returncode}:\n{result.stdout}{result.stderr}")


def set_cache(files: list[Path], is_cold: bool) -> None:
    for path in files:
        with path.open("rb") as file, open(os.devnull, "wb") as nowhere:
            if is_cold:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while not is_cold and os.sendfile(nowhere.fileno(), file.fileno(), None, 2**30):
                pass


def launcher(command: Command) -> str:
    return f"mpirun --bind-to none -n {command.ranks}" if command.ranks > 1 else ""


def remove_output(command: Command, folder: Path) -> None:
    shutil.rmtree(folder / "out", ignore_errors=True)
    if command.tidy:
        shell(command.tidy, folder)


def warm_memory(command: Command, folder: Path, size: int) -> None:
    """A virtual machine gives free pages back to its host, and whoever uses them next takes several times as long.

    An untimed run frees pages of the number and sizes that the timed run needs. A slow command has no time for that.
    """
    if command.is_slow:
        touch_free_memory(min(size, 2**31) * 5 // 4)
    else:
        shell(f"{launcher(command)} {command.line}", folder)
        remove_output(command, folder)


def run_once(command: Command, folder: Path, runs: Runs, checks: bool, traffic: Traffic) -> None:
    """GNU time wraps each rank, so that the memory is the largest rank's and not the launcher's."""
    log = folder / "memory"
    log.write_text("")
    traffic()
    start = time.perf_counter()
    shell(f"{launcher(command)} /usr/bin/time --append --output={log} --format=%M {command.line}", folder)
    runs["seconds"].append(time.perf_counter() - start)
    runs["traffic"] = traffic()
    runs["peak_kib"] = max(runs["peak_kib"], *map(int, log.read_text().split()))
    if checks and command.check:
        shell(command.check, folder)
    remove_output(command, folder)


def take_turn(turn: int, runs: dict[Command, Runs], folder: Path, traffic: Traffic) -> None:
    """Turn 0 warms the programs up and has its output checked. Only the slow commands count it."""
    files = [path for path in folder.glob("in*/**/*") if path.is_file()]
    size = sum(path.stat().st_size for path in files)
    for command, own in runs.items():
        if command.is_slow and turn >= SLOW_TURNS:
            continue
        is_counted = turn > 0 or command.is_slow
        set_cache(files, command.is_cold)
        if is_counted and " out" in command.line:
            warm_memory(command, folder, size)
            set_cache(files, command.is_cold)
        run_once(command, folder, own, turn == 0, traffic)
        if not is_counted:
            own["seconds"].clear()


def runs_of_noisy_rows(rows: list[Row], runs: dict[Command, Runs]) -> dict[Command, Runs]:
    def is_noisy(command: Command) -> bool:
        seconds = runs[command]["seconds"]
        return not command.is_slow and statistics.median(seconds) > NOISY_MEDIAN * min(seconds)

    noisy = [row for row in rows if is_noisy(row.ours) or is_noisy(row.theirs)]
    return {command: runs[command] for row in noisy for command in row.commands().values()}


def measure(rows: list[Row], folder: Path, turns: int) -> dict[str, dict[str, Runs]]:
    """A noisy row gets more turns, whichever command the noise has hit, and every turn counts."""
    print(f"{', '.join(row.name for row in rows)} ...", file=sys.stderr)
    runs = {command: Runs(seconds=[], peak_kib=0, traffic=[]) for row in rows for command in row.commands().values()}
    milliseconds = 30 if rows[0].section == FAR else 0
    with running_minio(folder, milliseconds) if "s3://" in rows[0].source else contextlib.nullcontext(list) as traffic:
        shell(rows[0].source + "; sync", folder)
        for turn in range(turns + 1):
            take_turn(turn, runs, folder, traffic)
        noisy = runs_of_noisy_rows(rows, runs)
        for turn in range(turns + 1, NOISY_TURNS + 1):
            take_turn(turn, noisy, folder, traffic)
    return {row.name: {role: runs[command] for role, command in row.commands().items()} for row in rows}
