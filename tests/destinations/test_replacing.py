"""What --overwrite removes, and what it never does."""

import os
import shutil

import pytest
import torch
from cases import case
from program import contents, convert, refusal, report, run, sample
from transformers import AutoModelForCausalLM
from trees import assert_same

HF = case("hf/safetensors-tied-bf16")
XLA = case("xla-fsdp/torchacc-flat-adamw-w4").input


def trainer_folder(folder):
    """A model folder, with what Trainer saves beside it."""
    HF.copy_to(folder)
    model = AutoModelForCausalLM.from_pretrained(folder)
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(1, 2, dtype=torch.long)).logits.sum().backward()
    optimizer.step()
    torch.save(optimizer.state_dict(), folder / "optimizer.pt")
    torch.save({"last_epoch": 1}, folder / "scheduler.pt")
    return folder


def foreign(folder, format, shards=None):
    """With no manifest to tell which files are the checkpoint's."""
    for manifest in sample(folder, "30K", format, shards).rglob("reshard.json"):
        manifest.unlink()
    return folder


@pytest.mark.parametrize("way", ["the folder", "a link to it", "a folder that its optimizer links to"])
def test_a_file_of_the_source_that_is_not_read_is_never_removed(way, tmp_path):
    source, out = trainer_folder(tmp_path / "in"), tmp_path / "out"
    if way == "a link to it":
        out.symlink_to("in")
    elif way != "the folder":
        convert(XLA, out, "--to", "torch")
        (source / "optimizer.pt").unlink()
        (source / "optimizer.pt").symlink_to(out / "optimizer.pt")
    words = "--to", "torch", "--only", "model", "--overwrite"
    assert "belongs to the source" in refusal(source, source if way == "the folder" else out, *words, status=2)


def test_a_part_of_the_source_in_a_subfolder_is_never_replaced(tmp_path):
    source = case("dcp/hf-trainer-w2").copy_to(tmp_path / "in")
    words = "--to", "dcp", "--only", "model", "--overwrite"
    assert "belongs to the source" in refusal(source, source / "optimizer_0", *words, status=2)


def test_an_earlier_output_inside_the_source_can_be_replaced(tmp_path):
    source = HF.copy_to(tmp_path / "in")
    before = contents(source)
    convert(source, source / "export", "--to", "hf")
    convert(source, source / "export", "--to", "hf", "--dtype", "fp32", "--overwrite")
    assert contents(source).items() >= before.items()
    assert {tensor["dtype"] for tensor in report("inspect", source / "export")["tensors"]} == {"float32"}


def test_overwrite_names_each_file_that_goes_without_a_replacement(tmp_path):
    out = foreign(tmp_path / "out", "dcp", 9)
    old = set(os.listdir(out))
    for name in ("train.log", "code.zip", "config.json"):
        (out / name).write_text("{}")
    assert "--overwrite" in refusal(XLA, out, status=2)
    foretold = run("convert", XLA, out, "--overwrite", "--dry-run").stderr
    said = run("convert", XLA, out, "--overwrite").stderr
    for name in old:
        assert f"would remove '{name}'" in foretold and f"removed '{name}'" in said
    assert said.count("removed '") == len(old)
    assert set(os.listdir(out)) == set(os.listdir(convert(XLA, tmp_path / "plain"))) | {
        "train.log",
        "code.zip",
        "config.json",
    }


@pytest.mark.parametrize("command", ["convert", "copy"])
@pytest.mark.parametrize("new", ["one file", "several files", "pickles"])
def test_transformers_loads_the_new_weights_and_no_older_optimizer_stays(command, new, tmp_path):
    out = trainer_folder(tmp_path / "out")
    (out / "pytorch_model.bin").write_bytes(b"older still")
    model = AutoModelForCausalLM.from_pretrained(out)
    torch.nn.init.normal_(model.get_input_embeddings().weight)
    model.save_pretrained(tmp_path / "in", max_shard_size="1GB" if new == "one file" else "8KB")
    if new == "pickles":
        for path in (tmp_path / "in").glob("model*"):
            path.unlink()
        torch.save(model.state_dict(), tmp_path / "in/pytorch_model.bin")
    words = command, tmp_path / "in", out, *(["--to", "hf", "--max-shard-size", "8K"] if command == "convert" else [])
    run(*words, status=2)
    run(*words, "--overwrite")
    assert_same(AutoModelForCausalLM.from_pretrained(out).state_dict(), model.state_dict())
    assert not {"optimizer.pt", "scheduler.pt"} & set(os.listdir(out))


def test_an_adapter_that_transformers_would_load_in_front_is_refused_and_kept(tmp_path):
    out = HF.copy_to(tmp_path / "out")
    (out / "adapter_config.json").write_text("{}")
    assert "adapter_config.json" in refusal(HF.input, out, "--to", "hf", "--overwrite", status=2)


def test_refreshing_an_export_never_removes_the_training_checkpoint_beside_it(tmp_path):
    out = foreign(tmp_path / "out", "dcp", 2)
    shutil.copy(foreign(tmp_path / "export", "safetensors") / "model.safetensors", out)
    assert "in the format dcp" in refusal(XLA, out, "--overwrite", status=2)


@pytest.mark.parametrize("run_of", ["deepspeed", "links", "files"])
def test_the_steps_of_a_run_are_never_removed(run_of, tmp_path):
    out = tmp_path / "run"
    if run_of == "files":
        out.mkdir()
        torch.save({"w": torch.ones(3)}, out / "step100.pt")
    else:
        sample(out / "step1" if run_of == "links" else out, "9K", "dcp" if run_of == "links" else run_of, 2, "--latest")
    assert "move it away" in refusal(XLA, out, "--to", "torch", "--overwrite", status=2)


def test_what_does_not_disturb_the_output_stays_and_needs_no_overwrite(tmp_path):
    out = HF.copy_to(tmp_path / "out")
    foreign(out / "checkpoint-500", "dcp", 2)
    torch.save({"loss": 1.0}, out / "metrics.pt")
    shutil.make_archive(out / "code", "gztar", HF.input)
    before = contents(out)
    assert report("verify", XLA, convert(XLA, out, "--to", "dcp"))["ok"]
    assert contents(out).items() >= before.items()


def test_a_finished_output_with_an_older_checkpoint_in_front_is_not_done(tmp_path):
    out = convert(XLA, tmp_path / "out")
    shutil.copytree(foreign(tmp_path / "old", "dcp", 2), out, dirs_exist_ok=True)
    assert "__0_0.distcp" in refusal(XLA, out, status=2)


def test_a_copy_leaves_no_stale_manifest(tmp_path):
    out = sample(tmp_path / "out", "40K", "safetensors")
    source = foreign(tmp_path / "in", "safetensors")
    run("copy", source, out, "--overwrite")
    assert contents(out) == contents(source)


@pytest.mark.parametrize("obstacle", ["a file", "a link to nowhere"])
def test_what_stands_where_a_folder_must_go_is_found_before_the_work(obstacle, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "tag").write_text("mine") if obstacle == "a file" else (out / "tag").symlink_to("gone")
    assert "out/tag" in refusal(XLA, out, "--to", "deepspeed", "--tag", "tag", "--overwrite", status=2)


@pytest.mark.parametrize("command", ["convert", "copy"])
def test_a_bucket_with_another_checkpoint_in_front_is_refused(command, bucket, tmp_path):
    url = bucket.fill("out", foreign(tmp_path / "old", "dcp", 2))
    before = bucket.contents("out")
    assert "distcp" in bucket.run(command, HF.input, url, "--overwrite", status=2).stderr
    assert bucket.contents("out") == before


@pytest.mark.parametrize(
    "line",
    [
        "convert run run/step1 --only model",
        "convert run run/step2 --step 1 --shards 2",
        "convert run run/latest --step 1 --shards 2",
        "copy run run/step2 --step 1",
        "batch run run/step{step}0 --only model --until 1",
    ],
)
def test_the_other_steps_of_a_run_that_is_the_source_are_never_replaced(line, tmp_path):
    for step in (1, 2, 10):
        foreign(tmp_path / f"run/step{step}", "xla-fsdp", step + 2)
    (tmp_path / "run/latest").symlink_to("step2")
    before = contents(tmp_path)
    assert "belongs to the source" in run(*line.split(), "--overwrite", cwd=tmp_path, status=2).stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("old", ["trainer", "xla-fsdp"])
def test_an_older_training_checkpoint_does_not_stay_behind_a_sharded_output(old, tmp_path):
    out = trainer_folder(tmp_path / "out") if old == "trainer" else foreign(tmp_path / "out", old, 2)
    assert "--overwrite" in refusal(XLA, out, "--to", "dcp", status=2)
    convert(XLA, out, "--to", "dcp", "--overwrite")
    assert not [*out.glob("*.pt*"), *out.glob("*.safetensors")]


def test_no_file_of_an_older_tokenizer_stays_beside_a_new_one(tmp_path):
    source, out = HF.copy_to(tmp_path / "in"), HF.copy_to(tmp_path / "out")
    (source / "tokenizer_config.json").write_text('{"chat_template": "new"}')
    (out / "chat_template.jinja").write_text("old")
    (out / "preprocessor_config.json").write_text("{}")
    said = run("convert", source, out, "--to", "hf", "--overwrite").stderr
    assert "removed 'chat_template.jinja'" in said and "left in place: 'preprocessor_config.json'" in said
    assert not (out / "chat_template.jinja").exists()


def test_single_files_can_be_copied_into_one_folder(tmp_path):
    for name in ("best.pt", "other.pt"):
        torch.save({"w": torch.ones(3)}, tmp_path / name)
        run("copy", tmp_path / name, tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == ["best.pt", "other.pt"]


@pytest.mark.parametrize("line", ["batch run run/{name}-whole", "batch run run/{step}", "copy run run/backup"])
def test_an_output_inside_the_source_is_not_taken_for_input_by_the_next_run(line, tmp_path):
    foreign(tmp_path / "run/step1", "dcp", 2)
    run(*line.split(), cwd=tmp_path)
    first = contents(tmp_path)
    run(*line.split(), cwd=tmp_path)
    assert contents(tmp_path) == first


def test_a_run_is_not_copied_without_one_of_its_steps(tmp_path):
    sample(tmp_path / "run/step2", "9K", "dcp", 2, "--latest")
    (tmp_path / "run/step1").symlink_to("purged")
    assert "step1: is a link that leads nowhere" in run("copy", tmp_path / "run", tmp_path / "out", status=3).stderr


def test_upload_names_what_trainer_keeps_beside_a_step(tmp_path):
    said = run("upload", case("deepspeed/hf-trainer-z3-bf16-w2").input, tmp_path / "out", "--once").stderr
    assert "'config.json'" in said and "beside the steps" in said
