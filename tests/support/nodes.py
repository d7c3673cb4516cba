"""Several nodes on one machine. Each has its own disk at one common path, and they talk over TCP."""

import os
from pathlib import Path

from program import contents

SUPPORT = Path(__file__).parent


class Nodes:
    def __init__(self, folder, count=3, ranks_each=2):
        self.local, self.disks = folder / "local", [folder / f"nodes/n{i + 1}" for i in range(count)]
        self.ranks_each = ranks_each
        for path in [self.local, *self.disks]:
            path.mkdir(parents=True)

    @property
    def environment(self):
        return os.environ | {"NODES": str(self.disks[0].parent), "LOCAL": str(self.local)}

    def launch(self, only=None):
        """The options for `program.run` that start it on all nodes, or on those with these numbers."""
        disks = self.disks if only is None else [self.disks[i] for i in only]
        hosts = ",".join(f"{disk.name}:{self.ranks_each}" for disk in disks)
        shell = ["--mca", "plm_rsh_agent", SUPPORT / "node-shell", "--mca", "plm_rsh_no_tree_spawn", "1"]
        launcher = [SUPPORT / "isolated", "mpirun", "-q", *shell, "-H", hosts, "-n", len(disks) * self.ranks_each]
        return {"launcher": launcher, "env": self.environment | {"ASAN_OPTIONS": "detect_leaks=0"}}

    def deal(self, folder, name, node_of):
        """Copies each file of `folder` into `name` on the node that `node_of` gives, or on all for None."""
        for relative, data in files_in(folder).items():
            for disk in self.disks if node_of(relative) is None else [self.disks[node_of(relative)]]:
                (disk / name / relative).parent.mkdir(parents=True, exist_ok=True)
                (disk / name / relative).write_bytes(data)
        return self.local / name


def files_in(folder):
    return {name: data for name, data in contents(folder).items() if data is not False}
