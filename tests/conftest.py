import os

import pytest

pytest.register_assert_rewrite("buckets", "cases", "installed", "program", "trees")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    from buckets import TOOLS, Minio

    if not (TOOLS / "bin/minio").exists() and not os.environ.get("CI"):
        pytest.skip("MinIO is missing; scripts/install-dependencies gets it where there is micromamba")
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket(minio):
    return minio.new_bucket()
