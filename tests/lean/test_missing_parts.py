"""A build without the optional parts."""

from program import refusal, report, run, sample


def test_each_part_is_listed_as_missing_and_says_how_to_get_it(tmp_path):
    assert report("--version")["parts"] == {"hdf5": False, "buckets": False, "nccl": False, "libtorch": True}
    source = sample(tmp_path / "in", "1M", "dcp", 2)
    assert "-DRESHARD_HDF5=ON" in refusal(source, tmp_path / "out", "--to", "hdf5", status=2)
    (tmp_path / "checkpoint.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    assert "-DRESHARD_HDF5=ON" in run("inspect", tmp_path / "checkpoint.h5", status=2).stderr
    assert "-DRESHARD_BUCKETS=ON" in run("copy", source, "s3://bucket/out", status=2).stderr
    assert "CUDA Toolkit" in refusal(source, tmp_path / "out", "--transport", "nccl", status=2)
