"""Two clients of one real file system, at n0 and n1 of a folder. Each run of a script gets a fresh server."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from program import PROGRAM, ROOT, contents, convert, sample

HERE = Path(__file__).parent

# Each node has its own host name, so that a process id in another node's lease tells it nothing.
PRELUDE = """
set -eu
on() { local node=$1; shift; exec unshare -u sh -c 'hostname "$0" && cd "$0" && exec "$@"' "$node" "$RESHARD" "$@"; }
one() { (on "$@"); }
both() { mpirun -q -n 2 bash -c "$(declare -f on)"'; on "n$OMPI_COMM_WORLD_RANK" "$@"' - "$@"; }
exits() { local status=0; "${@:2}" || status=$?; [[ $status == "$1" ]] || { echo "${*:2}: exit $status"; exit 1; }; }
until_there() { until compgen -G "$1" >/dev/null; do sleep 0.1; done; }
"""


class Clients:
    def __init__(self, folder, kind):
        self.folder, self.kind, self.files = folder, kind, folder / "server"
        for name in ("server", "n0", "n1"):
            (folder / name).mkdir()
        self.a, self.b = (sample(folder / name, size, "xla-fsdp", 2) for name, size in (("a", "12M"), ("b", "13M")))

    def run(self, script):
        """Afterwards `files` has what the server holds. Returns what the script has printed."""
        variables = {name: value for name, value in os.environ.items() if name.startswith(("OMPI_", "AWS_EC2_"))}
        variables |= {"RESHARD": PROGRAM, "A": str(self.a), "B": str(self.b)}
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        (self.folder / "script").write_text(f"{exports}{PRELUDE}{script}\ntouch passed\n")
        with open(self.folder / "console", "w") as console:
            # User-Mode Linux signals its whole process group as it ends, so it gets a session and processes apart.
            apart = [ROOT / "tests/support/isolated", "unshare", "--pid", "--kill-child", "--mount-proc"]
            how = {"stdin": subprocess.DEVNULL, "stdout": console, "stderr": console, "start_new_session": True}
            subprocess.run([*apart, *self.command()], cwd=self.folder, timeout=300, **how)
        said = (self.folder / "said").read_text() if (self.folder / "said").exists() else ""
        assert (self.folder / "passed").exists(), said or (self.folder / "console").read_text()
        return said

    def command(self):
        if self.kind == "s3fs":
            return [sys.executable, HERE / "with_s3fs.py"]
        options = {"nfs4": "vers=4.2", "nfs3-local-locks": "vers=3,nolock"}[self.kind]
        return [HERE / "with-nfs", options]

    def assert_holds(self, **outputs):
        """These conversions, and no litter."""
        expected = self.folder / "expected"
        for name, source in outputs.items():
            convert(source, expected / name)
        found, wanted = contents(self.files), contents(expected)
        assert sorted(found) == sorted(wanted)
        assert [name for name in wanted if found[name] != wanted[name]] == []
