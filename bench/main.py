"""Times reshard beside cp and its peers, and writes results.json, table.md and chart.svg.

Rows that were not asked for keep their results from an earlier run into the same folder.
"""

import argparse
import fnmatch
import json
import os
import tempfile
from pathlib import Path

from measure import measure
from report import write_report
from rows import ROWS, Row

BENCH = Path(__file__).parent.resolve()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help="patterns for names of rows; all by default")
    parser.add_argument("--list", action="store_true", help="only print the names")
    parser.add_argument("--output", type=Path, default=Path("build/bench"))
    parser.add_argument("--folder", help="where the data goes for a while; $TMPDIR by default")
    parser.add_argument("--gib", type=float, default=2, help="the size of most sources")
    parser.add_argument("--turns", type=int, default=5, help="a noisy row takes 11, and a Python peer at most 3")
    parser.add_argument("--torchacc", help="a checkout of TorchAcc")
    parser.add_argument("--olmo", help="a checkout of OLMo 0.6.0, for scripts/unshard.py")
    parser.add_argument("--ckpt", help="the Rust program ckpt")
    parser.add_argument("--verl", help="a Python that has verl, such as that of its judge")
    parser.add_argument("--peft", help="a Python that has peft, such as that of its judge")
    parser.add_argument("--jax", help="a Python that has JAX and Orbax, such as that of its judge")
    parser.add_argument("--mergekit", help="the program mergekit-yaml")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    chosen = [row for row in ROWS if any(fnmatch.fnmatch(row.name, pattern) for pattern in options.rows)]
    if not chosen:
        raise SystemExit(f"no row's name matches {' or '.join(options.rows)}; --list alone prints the names")
    if options.list:
        print(*(row.name for row in chosen), sep="\n")
        return
    peers = {
        name.upper(): os.path.abspath(path)
        for name in ("torchacc", "olmo", "ckpt", "verl", "peft", "jax", "mergekit")
        if (path := vars(options)[name])
    }
    os.environ.update(peers, BENCH=str(BENCH), SIZE=str(int(options.gib * 2**30)))
    os.environ.update(TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1", DS_ACCELERATOR="cpu", HF_HUB_OFFLINE="1")  # For the peers.
    by_source: dict[str, list[Row]] = {}
    for row in chosen:
        if row.needs and row.needs not in peers:
            print(f"{row.name}: left out, since it needs --{row.needs.lower()}")
        else:
            by_source.setdefault(row.source, []).append(row)

    options.output.mkdir(parents=True, exist_ok=True)
    stored = options.output / "results.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    for rows in by_source.values():
        with tempfile.TemporaryDirectory(prefix="reshard-bench-", dir=options.folder) as folder:
            results |= measure(rows, Path(folder), options.turns)
        stored.write_text(json.dumps(results, indent=1))
    print(write_report(results, options.output))


if __name__ == "__main__":
    main()
