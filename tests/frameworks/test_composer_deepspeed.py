"""Composer's archives with DeepSpeed inside, judged by the last Composer that has them."""

import os
import sys
import tarfile

sys.path.insert(0, f"{sys.prefix}/old-composer")
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # It is older than that default of torch.load.

import pytest
import torch
import zero
from composer_job import trainer
from jobs import run_job
from program import convert
from trees import assert_same

ARCHIVES = "ep0-ba3-rank{rank}.pt.tar"


def train(settings, seed, options):
    """Returns the state at the start, if one was loaded, and at the end."""
    job = trainer(
        seed, deepspeed_config=settings | {"zero_allow_untested_optimizer": True}, precision="fp32", **options
    )
    run = zero.Run(settings, engine=job.state.deepspeed_model)
    loaded = (run.snapshot(), int(job.state.timestamp.batch)) if "load_path" in options else None
    job.fit()
    return loaded, run.snapshot()


@pytest.mark.parametrize("stage", [2, 3])
def test_a_job_saved_on_4_ranks_goes_on_training_on_3(stage, tmp_path):
    settings = {"zero_optimization": zero.config(stage)["zero_optimization"]}
    _, end = run_job(4, train, settings, 0, {"save_folder": str(tmp_path / "in"), "save_interval": "3ba"})
    middle, _ = run_job(4, train, settings, 1, {"load_path": str(tmp_path / "in" / ARCHIVES)})
    out = convert(tmp_path / "in" / ARCHIVES, tmp_path / "out", "--shards", 3)
    with tarfile.open(out / ARCHIVES.format(rank=1)) as archive:
        assert archive.getnames()[:2] == ["", "deepspeed"], "ranks race to make a folder that has no entry"
    loaded, finished = run_job(3, train, settings, 1, {"load_path": str(out / ARCHIVES)})
    assert_same(loaded, middle)
    torch.testing.assert_close(finished, end, rtol=1e-3, atol=1e-5)


def test_the_job_resumes_on_3_ranks_from_the_pointers_that_we_published_in_a_bucket(bucket, tmp_path):
    def resume():
        os.environ.update(bucket.environment, S3_ENDPOINT_URL=bucket.endpoint)
        return train(settings, 1, {"load_path": f"{bucket}/run/latest-rank{{rank}}.pt.tar"})[0]

    settings = {"zero_optimization": zero.config(2)["zero_optimization"]}
    run_job(2, train, settings, 0, {"save_folder": str(tmp_path / "in"), "save_interval": "3ba"})
    middle, _ = run_job(2, train, settings, 1, {"load_path": str(tmp_path / "in" / ARCHIVES)})
    bucket.run("convert", tmp_path / "in", f"{bucket}/run", "--step", 3, "--shards", 3, "--latest")
    assert_same(run_job(3, resume), middle)
