import gc
import os
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("buckets", "cases", "computed", "installed", "program", "trees")

# Importing a framework makes a million objects that live to the end. The collector would walk them again and again.
gc.disable()


def pytest_sessionstart(session):
    """Give each test file its own root for temporary folders, since ctest runs several at once.

    In a shared root, a pytest that ends can remove the lock of one that starts, and a third then prunes that one's
    folder. The root is not in the build folder, because the path of a server's socket must be short.
    """
    file = Path(session.config.args[0].partition("::")[0]).resolve()
    root = Path(tempfile.gettempdir(), f"reshard-tests-{os.getuid()}", file.parent.name, file.stem)
    root.mkdir(parents=True, exist_ok=True)
    os.environ["PYTEST_DEBUG_TEMPROOT"] = str(root)


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    from buckets import TOOLS, Minio

    if not (TOOLS / "bin/minio").exists() and not os.environ.get("CI"):
        pytest.skip("MinIO is missing; scripts/install-dependencies gets it where there is micromamba")
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    from buckets import TOOLS, SeaweedFs

    if not (TOOLS / "bin/weed").exists() and not os.environ.get("CI"):
        pytest.skip("SeaweedFS is missing; scripts/install-dependencies gets it where there is micromamba")
    with SeaweedFs(tmp_path_factory.mktemp("weed")) as server:
        yield server


@pytest.fixture
def bucket(request):
    """$RESHARD_TEST_SERVER chooses the server, but for the tests of MinIO's own users and roles."""
    name = "minio" if "minio" in request.fixturenames else os.environ.get("RESHARD_TEST_SERVER", "minio")
    return request.getfixturevalue(name).new_bucket()
