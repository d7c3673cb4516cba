"""What holds for every computation, on tensors of many blocks."""

import signal

import pytest
import torch
from computed import adapter_folder, folder_with, in_fp8, in_mxfp4, lora_for, units_apart
from faults import spoil
from program import ROOT, contents, convert, flip_bit, report, run
from tiny_models import stored

SHAPES = {"a_proj": (1501, 2003), "b_proj": (7, 300_001), "c_proj": (40_000, 40)}
JOBS = {
    "fp8": ("convert", "{}/fp8", "--dequantize"),
    "mxfp4": ("convert", "{}/mxfp4", "--dequantize"),
    "lora": ("convert", "{}/lora", "--base", "{}/base"),
    "dora": ("convert", "{}/dora", "--base", "{}/base", "--dtype", "fp32"),
    "dora of columns": ("convert", "{}/columns", "--base", "{}/base"),
    "average": ("average", "{}/base", "{}/sharded", "--weights", "1,2"),
}
each_job = pytest.mark.parametrize("job", JOBS)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    torch.manual_seed(0)
    root = tmp_path_factory.mktemp("sources")
    plain = {f"{module}.weight": torch.randn(shape).bfloat16() for module, shape in SHAPES.items()}
    convert(folder_with(root / "base", plain, {}), root / "sharded", "--to", "dcp", "--shards", 3)
    folder_with(root / "fp8", *in_fp8(plain, (128, 128)))
    experts = dict(zip(("e_blocks", "e_scales"), in_mxfp4(3, 1024, 1111), strict=True))
    folder_with(root / "mxfp4", experts, {"quantization_config": {"quant_method": "mxfp4"}})
    adapter_folder(root / "lora", lora_for(SHAPES))
    for name, shapes in ("dora", SHAPES), ("columns", {module: shape[::-1] for module, shape in SHAPES.items()}):
        lengths = {f"{module}.lora_magnitude_vector": torch.rand(shape[0]) for module, shape in shapes.items()}
        adapter_folder(root / name, lora_for(shapes) | lengths, use_dora=True, fan_in_fan_out=name == "columns")
    return root


def words_of(job, root, out, format="safetensors"):
    words = [word.format(root) for word in JOBS[job]]
    return *words, *(["--out"] if job == "average" else []), out, "--to", format, "--no-sync"


def written(job, root, out, *more, **how):
    run(*words_of(job, root, out), *more, **how)
    return contents(out)


@each_job
def test_the_bytes_do_not_depend_on_ranks_threads_or_memory(sources, tmp_path, job):
    alone = written(job, sources, tmp_path / "alone", "--threads", 1)
    assert written(job, sources, tmp_path / "threads", "--threads", 5, "--block-size", "3M", "--memory", "90M") == alone
    assert written(job, sources, tmp_path / "mpi", "--transport", "mpi", "--memory", "8M", ranks=3) == alone


@pytest.mark.parametrize("job", [job for job in JOBS if job != "mxfp4"])
def test_a_computed_tensor_can_be_read_by_columns(sources, tmp_path, job):
    written(job, sources, tmp_path / "plain")
    turned = "--rules", ROOT / "bench/sources/transpose.json", "--include", "[ac]_proj.*"
    written(job, sources, tmp_path / "turned", *turned)
    run("verify", tmp_path / "plain", tmp_path / "turned", *turned)


def test_a_merge_of_many_blocks_is_the_formula(sources, tmp_path):
    written("lora", sources, tmp_path / "out")
    lora = {
        name.split(".", 2)[2]: tensor for name, tensor in stored(convert(sources / "lora", tmp_path / "lora")).items()
    }
    for module in SHAPES:
        total = stored(sources / "base")[f"{module}.weight"].float()
        product = torch.zeros_like(total)
        for b, a in zip(lora[f"{module}.lora_B.weight"].T, lora[f"{module}.lora_A.weight"], strict=True):
            product = (product + b.double()[:, None] * a).float()
        assert units_apart(stored(tmp_path / "out")[f"{module}.weight"], (total + product * (5 / 3)).bfloat16()) == 0


@each_job
def test_a_stopped_run_resumes(sources, tmp_path, job):
    words = *words_of(job, sources, tmp_path / "root/out"), "--threads", 1
    (tmp_path / "root").mkdir()
    assert spoil(tmp_path / "root", f"0 bytes {3 << 20} signal-{signal.SIGUSR1}", *words).status == 75
    assert report(*words)["bytes"]["resumed"] >= 2 << 20
    assert contents(tmp_path / "root/out") == written(job, sources, tmp_path / "plain")


@each_job
def test_from_a_bucket_into_a_bucket(sources, tmp_path, bucket, job):
    for folder in (word for word in JOBS[job] if "{}" in word):
        bucket.fill(folder[3:], sources / folder[3:])
    bucket.run(*words_of(job, bucket, f"{bucket}/out"))
    assert bucket.contents("out") == written(job, sources, tmp_path / "plain")


def test_damage_in_any_operand_is_refused(sources, tmp_path):
    base = convert(sources / "base", tmp_path / "base", "--to", "torch")
    flip_bit(base / "model.pt")
    for words in ("convert", sources / "lora", "--base", base), ("average", base, sources / "base", "--out"):
        assert "CRC" in run(*words, tmp_path / "out", "--to", "torch", status=3).stderr
        assert not (tmp_path / "out").exists()
