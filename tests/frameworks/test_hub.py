"""Real releases go into an FSDP2 job and back."""

from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from huggingface_hub import snapshot_download
from jobs import run_job
from program import convert, notes, run
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

TOKENS = torch.tensor([[101, 2023, 318, 257, 1332]])
TEXT = {"input_ids": TOKENS}
RELEASES = {
    "openai-community/gpt2": TEXT,
    "google-bert/bert-base-uncased": TEXT,
    "google-t5/t5-small": TEXT | {"decoder_input_ids": TOKENS},
    "google/flan-t5-small": TEXT | {"decoder_input_ids": TOKENS},
    "openai/whisper-tiny": {
        "input_features": torch.linspace(-1, 1, 240_000).view(1, 80, 3000),
        "decoder_input_ids": TOKENS,
    },
}


def bytes_of_tensors(folder):
    """Without the header, whose length depends on the order of the tensors."""
    with (folder / "model.safetensors").open("rb") as file:
        header = int.from_bytes(file.read(8), "little")
        return file.seek(0, 2) - 8 - header


def new_job(model_class, release):
    """With other values, but tied as the release is."""
    model = model_class.from_pretrained(release).eval()
    for parameter in model.parameters():
        parameter.data = torch.zeros_like(parameter)
    return fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))


def save_template(model_class, release, folder):
    dcp.save({"model": new_job(model_class, release).state_dict()}, checkpoint_id=folder)


def load_and_save(model_class, release, inputs, source, folder):
    model = new_job(model_class, release)
    dcp.load({"model": model.state_dict()}, checkpoint_id=source)
    dcp.save({"model": model.state_dict()}, checkpoint_id=folder)
    with torch.no_grad():
        return model(**inputs).logits


@pytest.mark.parametrize("name", RELEASES)
def test_a_release_goes_into_a_job_and_back(name, tmp_path):
    release = Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.model", "model.safetensors"]))
    model_class = getattr(transformers, transformers.AutoConfig.from_pretrained(release).architectures[0])
    inputs = RELEASES[name]
    expected = model_class.from_pretrained(release).eval()(**inputs).logits

    run_job(2, save_template, model_class, release, tmp_path / "template")
    start = convert(release, tmp_path / "start", "--like", tmp_path / "template")
    torch.testing.assert_close(
        run_job(2, load_and_save, model_class, release, inputs, start, tmp_path / "step"),
        expected,
        atol=1e-4,
        rtol=1e-4,
    )

    run("verify", release, start)

    out = convert(tmp_path / "step", tmp_path / "out", "--to", "hf", "--config", release)
    model, problems = model_class.from_pretrained(out, output_loading_info=True)
    assert not any(problems.values()) and not notes(out, "unchecked")
    assert torch.equal(model.eval()(**inputs).logits, expected)
    assert bytes_of_tensors(out) <= bytes_of_tensors(release)
    assert (
        transformers.AutoTokenizer.from_pretrained(out)("a b").input_ids
        == transformers.AutoTokenizer.from_pretrained(release)("a b").input_ids
    )
