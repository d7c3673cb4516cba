"""The Python package, installed by pip into an environment of its own."""

import os
import sys

from cases import case
from installed import assert_reshards, call
from program import ROOT


def repository_in(folder):
    """The work tree as it is, committed or not."""
    listed = call("git", "ls-files", "--cached", "--others", "--exclude-standard", "-z", cwd=ROOT).split("\0")
    folder.mkdir()
    call("cp", "--parents", *(name for name in listed if (ROOT / name).is_file()), folder, cwd=ROOT)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@test", "commit", "-m", "all"],
    ):
        call("git", *words, cwd=folder)
    return folder


def test_a_wheel_from_a_git_url_installs_with_the_command_and_its_types(tmp_path):
    source, scripts = repository_in(tmp_path / "source"), tmp_path / "venv/bin"
    call(sys.executable, "-m", "venv", tmp_path / "venv")
    # With the same compiler and relative paths, ccache has every object already.
    cached = {
        "CXX": "c++",
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CCACHE_BASEDIR": str(tmp_path),
        "TMPDIR": str(tmp_path),
    }
    how = {"env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | cached, "cwd": tmp_path}
    call(scripts / "pip", "wheel", "--no-deps", f"git+file://{source}", **how)
    call(scripts / "pip", "install", *tmp_path.glob("*.whl"), **how)
    call("rm", "-rf", source)

    assert_reshards(scripts / "reshard", tmp_path)
    stored = case("deepspeed/z2-bf16-w4")
    name, tensor = next(iter(stored.expected("model").items()))
    script = f"import reshard; print(reshard.open({str(stored.input)!r})[{name!r}][...].ravel().tolist())"
    assert call(scripts / "python", "-c", script, **how) == f"{tensor.flatten().tolist()}\n"
    assert list(scripts.parent.glob("lib/*/site-packages/reshard/py.typed"))
