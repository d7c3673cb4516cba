"""The table and the chart."""

import itertools
import statistics
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
from measure import Runs
from rows import COMPUTED, DURABLE, FAR, PEERS, PLAIN, REARRANGED, ROWS, Row


@dataclass
class Result:
    row: Row
    runs: dict[str, Runs]

    def median(self, role: str) -> float:
        return statistics.median(self.runs[role]["seconds"]) if role in self.runs else 0

    @property
    def launch(self) -> float:
        """Where both commands start MPI, that is taken off both. A peer's start-up is only shown."""
        return 0 if self.row.section == PEERS else self.median("start_up")

    @property
    def ratio(self) -> float:
        return (self.median("ours") - self.launch) / (self.median("theirs") - self.launch)

    @property
    def ratio_of_fastest(self) -> float:
        """A noisy machine only adds time, so each command's fastest turn is its least disturbed one."""
        ours, theirs = (min(self.runs[role]["seconds"]) - self.launch for role in ("ours", "theirs"))
        return ours / theirs

    @property
    def spread(self) -> tuple[float, float]:
        turns = zip(self.runs["ours"]["seconds"], itertools.cycle(self.runs["theirs"]["seconds"]))
        ratios = [(ours - self.launch) / (theirs - self.launch) for ours, theirs in turns]
        return min(ratios), max(ratios)

    @property
    def is_missed(self) -> bool:
        return self.row.target is not None and self.ratio > self.row.target

    def line(self) -> str:
        digits = 3 if self.row.section == PEERS else 2
        start_up = f" ({self.median('start_up'):.2f} to start)" if "start_up" in self.runs else ""
        cells = [
            self.row.name,
            f"{self.median('ours'):.2f}",
            f"{self.median('theirs'):.2f}{start_up}",
            f"**{self.ratio:.{digits}f}**",
            f"{self.ratio_of_fastest:.{digits}f}",
            " to ".join(f"{ratio:.{digits}f}" for ratio in self.spread),
            "" if self.row.target is None else f"{self.row.target:.3g}{', **missed**' * self.is_missed}",
            " and ".join(f"{self.runs[role]['peak_kib'] / 1024:,.0f}" for role in ("ours", "theirs")),
        ]
        if self.row.section == FAR:
            ours, theirs = (self.runs[role]["traffic"] for role in ("ours", "theirs"))
            cells += [
                f"{a / unit:,.0f} and {b / unit:,.0f}" for a, b, unit in zip(ours, theirs, (1, 1, 2**20), strict=True)
            ]
        return f"| {' | '.join(cells)} |"


def table_of(results: list[Result]) -> str:
    lines = []
    for section, of_section in itertools.groupby(results, lambda result: result.row.section):
        heads = ["Ours, s", "Theirs, s", "Ratio", "Fastest", "Spread", "Target", "Peak MiB"]
        heads += ["Requests", "In flight", "MiB received"] * (section == FAR)
        lines += ["", f"| {section} | {' | '.join(heads)} |", "|---" + "|--:" * len(heads) + "|"]
        lines += [result.line() for result in of_section]
    return "\n".join(lines[1:]) + "\n"


def draw(results: list[Result], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "reshard", "font.family": "sans-serif"})
    figure, axes = plt.subplots(figsize=(8, 1 + 0.27 * len(results)), layout="constrained")
    for place, result in enumerate(results):
        axes.barh(place, result.ratio, color="#d97706" if result.is_missed else "#2563eb")
        axes.plot(result.spread, [place, place], color="black", linewidth=1)
    axes.axvline(1, color="gray", linestyle="--")
    axes.set_yticks(range(len(results)), [result.row.name for result in results])
    axes.set(xlabel="Time beside cp, with its spread; orange misses its target", ylim=(len(results), -1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def write_report(measured: dict[str, dict[str, Runs]], folder: Path) -> str:
    results = [Result(row, measured[row.name]) for row in ROWS if row.name in measured]
    draw(
        [result for result in results if result.row.section in (PLAIN, DURABLE, REARRANGED, COMPUTED)],
        folder / "chart.svg",
    )
    (folder / "table.md").write_text(table_of(results))
    return table_of(results)
