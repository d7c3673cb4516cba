"""Checkpoints as people keep them convert like clean ones, or get a message that names the cause."""

import json
import shutil
import tarfile
import zipfile

import pytest
from cases import case
from program import ROOT, contents, convert, refusal, run, sample

KEPT = [
    "deepspeed/hf-trainer-z3-bf16-w2",
    "dcp/hf-trainer-w2",
    "xla-fsdp/torchacc-flat-adamw-w4",
    "hf/bin-sharded",
    "olmo-local/w2-untied-torch21",
    "olmo-core/w2-untied",
    "smp/gpt2-pp1-tp4-fp16-partial",
    "composer/legacy_sharded2",
]
each_case = pytest.mark.parametrize("stored", [case(name) for name in KEPT], ids=str)
SPELLINGS = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.rstrip("\n").replace("\n", "\r\n") + "\r\n",
    "white space": lambda text: "\n" + text.replace("\n", " \n") + " \t\n\n",
}


def tensors_of(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.safetensors")}


@each_case
def test_litter_logs_exports_links_and_odd_paths_change_nothing(stored, tmp_path):
    root = tmp_path / "my run [1] é+*"
    source = stored.copy_to(root)
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(sorted(root.rglob("*"))):
        if path.is_file() and not path.is_symlink():
            (path.parent / f"._{path.name}").write_bytes(b"\0\5\26\7 Mac OS X")
            path.symlink_to(path.rename(tmp_path / f"blobs/{number}"))
            for name in (".DS_Store", "train.log", "events.out.tfevents.1", "README.md"):
                (path.parent / name).write_text("not ours")
    if "hf/" not in str(stored) and source.is_dir():
        shutil.copyfile(
            sample(tmp_path / "export", "9K", "safetensors") / "model.safetensors", source / "model.safetensors"
        )
    run("convert", f"{source}//" if source.is_dir() else source, f"{tmp_path}/öut put/")
    stored.assert_export(tmp_path / "öut put")


@each_case
@pytest.mark.parametrize("kind", ["tar", "gztar", "zip"])
def test_a_packed_folder_is_read_like_the_folder(stored, kind, tmp_path):
    source = stored.copy_to(tmp_path / "in")
    folder = source if source.is_dir() else source.parent
    archive = shutil.make_archive(tmp_path / "packed", kind, folder.resolve().parent, folder.resolve().name)
    out = convert(archive, tmp_path / "out", ranks=2 if kind == "gztar" else None)
    stored.assert_export(out)
    assert contents(out).keys() == contents(convert(folder, tmp_path / "plain")).keys()


def test_a_model_in_the_hugging_face_cache(tmp_path):
    stored, model = case("hf/bin-sharded"), tmp_path / "models--org--name"
    stored.copy_to(model / "snapshots/abc123")
    (model / "refs").mkdir()
    (model / "refs/main").write_text("abc123\r\n")
    stored.assert_export(convert(model, tmp_path / "out"))
    (model / "refs/main").write_text("../../out")
    assert "name of a snapshot" in refusal(model, tmp_path / "again")


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(
    "stored",
    [case(name) for name in [*KEPT, "composer/bucket_dcp2_symlink_object", "deepspeed/z2-fp16-w2-universal"]],
    ids=str,
)
def test_every_text_file_of_a_checkpoint_may_be_respelt(stored, spelling, tmp_path):
    source = stored.copy_to(tmp_path / "in")
    for path in (tmp_path / "in").rglob("*"):
        is_text = path.suffix in (".json", ".yaml", ".symlink") or path.name in ("latest", "latest_universal", "newest")
        if is_text and path.is_file():
            path.write_bytes(SPELLINGS[spelling](path.read_text()).encode())
    stored.assert_export(convert(source, tmp_path / "out"))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_our_own_text_files_may_be_respelt(spelling, tmp_path):
    source = sample(tmp_path / "in", "9K", "torch")
    texts = {
        "in/reshard.json": (source / "reshard.json").read_text(),
        "digest": run("digest", source).stdout,
        "rules": (ROOT / "tests/data/rows.json").read_text(),
    }
    texts["names"] = "\n".join(
        name for name in json.loads(run("inspect", source, "--json").stdout)["groups"][0]["parameters"]
    )
    for name, text in texts.items():
        (tmp_path / name).write_bytes(SPELLINGS[spelling](text).encode())
    run("verify", source, "--digest", tmp_path / "digest", "--optimizer-names", tmp_path / "names")
    convert(source, tmp_path / "out", "--to", "per-rank", "--tp", 2, "--rules", tmp_path / "rules")


CAUSES = {
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n",
    "web page": b"<!DOCTYPE html>\n<html><body>Please sign in</body></html>",
    "has not finished": bytes(5000),
}


@each_case
@pytest.mark.parametrize("cause", [*CAUSES, ".part", ".aria2"])
def test_a_file_that_was_not_really_fetched_is_named_with_the_cause(stored, cause, tmp_path):
    source = stored.copy_to(tmp_path / "in")
    path = max(
        (
            path
            for path in (tmp_path / "in").rglob("*")
            if path.suffix in (".pt", ".pth", ".bin", ".distcp", ".safetensors")
        ),
        key=lambda path: path.stat().st_size,
    ).resolve()
    if cause in CAUSES:
        path.write_bytes(CAUSES[cause])
    elif cause == ".part":
        path.rename(f"{path}.part")
    else:
        path.with_name(path.name + cause).write_text("state")
    message = refusal(source if source.is_dir() else source.parent, tmp_path / "out")
    assert path.name in message and (cause if cause in CAUSES else "has not finished") in message


@pytest.mark.parametrize("format", ["xla-fsdp", "deepspeed", "olmo-legacy"])
def test_leftovers_from_another_world_size_are_named(format, tmp_path):
    for shards in (4, 2):
        shutil.copytree(sample(tmp_path / f"w{shards}", "20K", format, shards), tmp_path / "in", dirs_exist_ok=True)
    assert any(
        cause in refusal(tmp_path / "in", tmp_path / "out") for cause in ("other world size", "left from another save")
    )


@pytest.mark.parametrize("kind", ["tar", "zip"])
@pytest.mark.parametrize("name", ["../model.safetensors", "/etc/model.safetensors", "a/../../model.safetensors"])
def test_no_member_of_an_archive_leads_outside_it(kind, name, tmp_path):
    path = sample(tmp_path / "in", "9K", "safetensors") / "model.safetensors"
    if kind == "zip":
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.writestr(name, path.read_bytes())
    else:
        with tarfile.open(tmp_path / "a.tar", "w") as archive, path.open("rb") as data:
            member = tarfile.TarInfo(name)
            member.size = path.stat().st_size
            archive.addfile(member, data)
    assert "outside" in refusal(tmp_path / f"a.{kind}", tmp_path / "out")


def test_no_link_in_an_archive_pointer_or_index_leads_outside(tmp_path):
    secret = sample(tmp_path / "secret", "9K", "deepspeed", 1)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        member = tarfile.TarInfo("model.safetensors")
        member.type, member.linkname = (
            tarfile.SYMTYPE,
            str(sample(tmp_path / "other", "9K", "safetensors") / "model.safetensors"),
        )
        archive.addfile(member)
    refusal(tmp_path / "a.tar", tmp_path / "out")
    index = json.dumps({"weight_map": {"embed.weight": "../other/model.safetensors"}})
    pointers = [
        ("latest", "../secret/global_step1000"),
        ("latest", f"{secret}/global_step1000"),
        ("latest.symlink", "../secret"),
        ("latest-rank0.pt.symlink", "secret"),
        ("model.safetensors.index.json", index),
    ]
    for number, (name, text) in enumerate(pointers):
        (tmp_path / f"run{number}").mkdir()
        (tmp_path / f"run{number}" / name).write_text(text)
        refusal(tmp_path / f"run{number}", tmp_path / "out")
