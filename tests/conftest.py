import pytest

pytest.register_assert_rewrite("buckets", "cases", "program", "trees")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    from buckets import Minio

    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket(minio):
    return minio.new_bucket()
