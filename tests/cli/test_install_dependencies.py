"""The virtual environment that scripts/install-dependencies keeps from one run to the next."""

import os
import shutil
import subprocess
import sys

import pytest
from program import ROOT

# It makes real virtual environments, with stand-ins for pip and uv that download nothing.
PYTHON = f"""#!/bin/sh
{sys.executable} "$@" --without-pip || exit
for venv; do :; done
ln -sf "$0.real" "$venv/bin/python"
cp "$STAND_INS/pip" "$STAND_INS/uv" "$venv/bin"
"""
STAND_INS = {
    "pip": """#!/bin/sh\n[ -z "$OFFLINE" ] && cd "$RESHARD_VENV"/lib/python*/site-packages && touch uv.py""",
    "uv": """#!/bin/sh\n"$RESHARD_VENV/bin/python" -c 'print("installed")'""",
    "dpkg-query": "#!/bin/sh\necho installed",
}


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def new_python(folder):
    write_program(folder / "python3", PYTHON)
    (folder / "python3.real").symlink_to(os.path.realpath(sys.executable))
    return folder / "python3"


@pytest.fixture
def install(tmp_path):
    """Installs the linters into ./venv, and returns whether there was anything to install."""
    new_python(tmp_path / "bin")
    for name, text in STAND_INS.items():
        write_program(tmp_path / "bin" / name, text)

    def run(**variables):
        variables |= {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "STAND_INS": tmp_path / "bin"}
        variables |= {"HOME": tmp_path, "RESHARD_VENV": tmp_path / "venv"}
        words = [ROOT / "scripts/install-dependencies", "lint"]
        return "installed" in subprocess.check_output(words, env=variables, text=True).splitlines()

    return run


def test_it_is_kept_until_its_python_is_deleted(install, tmp_path):
    assert install(RESHARD_BASE_PYTHON=new_python(tmp_path / "other"))
    assert not install()
    shutil.rmtree(tmp_path / "other")
    assert install()
    assert not install()


def test_it_is_made_again_if_its_packages_are_for_another_python(install, tmp_path):
    assert install()
    (packages,) = tmp_path.glob("venv/lib/python*")
    old = packages.rename(packages.with_name("python3.0"))
    assert install()
    assert not old.exists()


def test_a_half_made_one_is_made_again(install):
    with pytest.raises(subprocess.CalledProcessError):
        install(OFFLINE="1")
    assert install()


def test_a_folder_that_is_no_environment_is_not_emptied(install, tmp_path):
    write_program(tmp_path / "venv/bin/uv", "#!/bin/sh")
    (tmp_path / "venv/notes").write_text("mine")
    assert install()
    assert (tmp_path / "venv/notes").read_text() == "mine"
