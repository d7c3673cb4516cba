"""A compressed chunk of Orbax is decoded once, which shows in the bytes that are read."""

import json

import numpy as np
import pytest
from orbax_files import save_tree
from program import report, run
from safetensors.numpy import load_file

UNSTACK = [{"unstack": {"axis": 1, "hole": "layer"}}, {"permute": {"axes": [1, 0]}}]


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def times_read(source, *words, **options):
    size = sum(path.stat().st_size for path in source.rglob("*") if path.is_file())
    return report("convert", source, source.with_name("out"), "--no-sync", *words, **options)["bytes"]["read"] / size


@pytest.mark.parametrize("chunk", [(4096, 1024), (2048, 512), (4096, 256)])
def test_threads_share_out_the_chunks_and_need_no_scratch_folder(chunk, tmp_path):
    arrays = {name: noise(seed, 4096, 1024) for seed, name in enumerate("abc")}
    source = save_tree(tmp_path / "in", arrays, lambda _: chunk)
    # The block in which a row of chunks begins may be another thread's.
    assert times_read(source, "--threads", 5, "--scratch", tmp_path / "absent") < 1.4
    found = load_file(tmp_path / "out/model.safetensors")
    assert all(np.array_equal(found[name], array) for name, array in arrays.items())


@pytest.mark.parametrize("ranks", [None, 3])
def test_stacked_layers_that_are_transposed_go_through_the_scratch_folder(ranks, tmp_path):
    stacked = noise(0, 512, 24, 500)
    source, rules = save_tree(tmp_path / "in", {"w": stacked}, lambda _: (200, 24, 300)), tmp_path / "rules.json"
    rules.write_text(json.dumps({"version": 2, "rules": [{"match": "w", "steps": UNSTACK, "to": "w{layer}"}]}))
    failed = run("convert", source, tmp_path / "no", "--rules", rules, "--scratch", tmp_path / "absent", status=4)
    assert "absent" in failed.stderr and not (tmp_path / "no").exists()
    assert times_read(source, "--rules", rules, ranks=ranks) < 1.01
    found = load_file(tmp_path / "out/model.safetensors")
    assert all(np.array_equal(found[f"w{layer}"], stacked[:, layer].T) for layer in range(24))
    run("verify", source, tmp_path / "out", "--rules", rules, ranks=ranks)


def test_a_row_through_a_thousand_chunks_is_read(tmp_path):
    wide = noise(0, 300, 4400)
    assert times_read(save_tree(tmp_path / "in", {"w": wide}, lambda _: (300, 4))) < 1.01
    assert np.array_equal(load_file(tmp_path / "out/model.safetensors")["w"], wide)
