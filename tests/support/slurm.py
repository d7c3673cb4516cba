"""A real Slurm with two simulated nodes."""

import re
import subprocess
from pathlib import Path

from nodes import SUPPORT, Nodes
from program import PROGRAM, wait_until


class Slurm:
    def __init__(self, folder):
        self.nodes = Nodes(folder, 2)
        self.environment = self.nodes.environment | {"SLURM_CONF": str(folder / "slurm.conf"), "RESHARD": PROGRAM}
        self.environment["ASAN_OPTIONS"] = "detect_leaks=0"
        start = [SUPPORT / "isolated", SUPPORT / "slurm-cluster"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.daemons = subprocess.Popen(start, cwd=folder, env=self.environment, **pipes)
        assert self.daemons.stdout.readline() == "ready\n"
        self.folder = folder

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.daemons.communicate(timeout=60)

    def call(self, *words, check=True, **variables):
        same_user = [] if Path(f"/proc/{self.daemons.pid}/ns/user").samefile("/proc/self/ns/user") else ["-U"]
        command = ["nsenter", "-t", self.daemons.pid, "-n", *same_user, "--preserve-credentials", *words]
        options = {"cwd": self.folder, "env": self.environment | variables, "timeout": 120, "check": check}
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)

    def submit(self, *words):
        return self.call("sbatch", "--parsable", *words).stdout.strip()

    def fields(self, job, name):
        return re.findall(rf"\b{name}=(\S+)", self.call("scontrol", "show", "job", job).stdout)

    def finish(self, job):
        wait_until(lambda: set(self.fields(job, "JobState")) <= {"COMPLETED", "FAILED", "CANCELLED"}, 180)
        return set(self.fields(job, "JobState"))

    def output(self, job):
        return "".join(path.read_text() for path in self.folder.glob(f"slurm-{job}[._]*out"))
