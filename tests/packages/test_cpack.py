"""The .deb and the tarball, unpacked outside the checkout, and programs that are built against them."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from cases import case
from installed import assert_reshards, call
from program import PROGRAM, ROOT, convert
from safetensors.torch import load_file
from trees import assert_same


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    call("cpack", "--config", Path(PROGRAM).parents[1] / "CPackConfig.cmake", "-B", folder, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def prefix(packages):
    call("dpkg-deb", "--extract", *packages.glob("*.deb"), packages / "root")
    return packages / "root/usr"


def build(example, prefix, folder, *options):
    shutil.copytree(ROOT / "examples" / example, folder / "source")
    call(
        "cmake",
        "-S",
        folder / "source",
        "-B",
        folder / "build",
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        *options,
    )
    call("cmake", "--build", folder / "build")
    return folder / "build/example"


def test_the_deb_reshards_and_names_its_libraries(packages, prefix, tmp_path):
    assert_reshards(prefix / "bin/reshard", tmp_path)
    depends = call("dpkg-deb", "--field", *packages.glob("*.deb"), "Depends")
    assert "libisal" in depends and "mpi" not in depends and "cuda" not in depends


def test_the_tarball_reshards(packages, tmp_path):
    call("tar", "--extract", "--strip-components=1", "--file", *packages.glob("*.tar.gz"), cwd=tmp_path)
    assert_reshards(tmp_path / "bin/reshard", tmp_path)


def test_the_man_page_has_every_option_and_no_fault(prefix):
    page = subprocess.run(
        ["man", "--warnings", "-l", prefix / "share/man/man1/reshard.1"], capture_output=True, text=True
    )
    assert page.stderr == ""
    for command in ("convert", "verify", "batch", "plan"):
        options = [
            line.split()[0] for line in call(PROGRAM, command, "--help-all").splitlines() if line.startswith("  --")
        ]
        assert options and set(options) <= set(page.stdout.split())


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("co", "convert copy compat"),
        ("compat zero", "zero-to-fp32"),
        ("convert a b --shard", "--shards --shards-per-node"),
        ("convert a b --to olmo-l", "olmo-legacy"),
        ("convert a b --from olmo-l", "olmo-legacy olmo-local"),
        ("convert a", ""),
    ],
)
def test_bash_completes(typed, offered, prefix):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _reshard; echo "${COMPREPLY[*]}"'
    completion = prefix / "share/bash-completion/completions/reshard"
    assert call("bash", "-c", script, completion, prefix / "bin/reshard", *typed.split()).strip() == offered


def test_the_library_exports_its_api_alone(prefix):
    symbols = call("nm", "--dynamic", "--defined-only", "--demangle", *prefix.glob("lib/**/libreshard.so"))
    assert "reshard::Reader::read(" in symbols and "reshard::Value" not in symbols


def test_a_cpp_project_builds_and_runs_under_mpirun(prefix, tmp_path):
    stored = case("deepspeed/z3-fp32-w4-subgroups")
    name, *corner = call("mpirun", "-n", 2, build("cpp", prefix, tmp_path), stored.input, tmp_path / "out").split()
    expected = stored.expected("model")[name][:2, :2].flatten().tolist()
    assert [float(value) for value in corner] == pytest.approx(expected, rel=1e-5)
    stored.assert_export(convert(tmp_path / "out", tmp_path / "export"))


def test_a_libtorch_project_builds_and_runs(prefix, tmp_path):
    """The wheel's own CMake package insists on a CUDA Toolkit of its version, so its CPU libraries are named here."""
    home = Path(torch.__file__).parent
    (tmp_path / "torch.cmake").write_text(
        "add_library(torch INTERFACE IMPORTED)\n"
        f"target_include_directories(torch INTERFACE {home}/include {home}/include/torch/csrc/api/include)\n"
        f"target_link_libraries(torch INTERFACE {home}/lib/libtorch_cpu.so {home}/lib/libc10.so)\n"
    )
    example = build("libtorch", prefix, tmp_path, f"-DCMAKE_PROJECT_INCLUDE={tmp_path}/torch.cmake")
    weight, bias = torch.arange(24).reshape(6, 4).bfloat16(), torch.rand(6)
    torch.save({"weight": weight, "bias": bias}, tmp_path / "in.pt")
    source = convert(tmp_path / "in.pt", tmp_path / "in", "--to", "dcp", "--shards", 4)
    expected = {"weight": 2 * weight, "bias": bias, "transposed": 2 * weight.T}
    assert float(call(example, source, tmp_path / "a", "torch")) == weight[2:5, 1:3].sum()
    assert_same(dict(torch.load(tmp_path / "a/model.pt")), expected)
    call(example, source, tmp_path / "b", "safetensors")
    assert_same(load_file(tmp_path / "b/model.safetensors"), expected)

    torch.save({"weight": weight.T, "bias": bias}, tmp_path / "wrong.pt")
    refused = subprocess.run([example, tmp_path / "wrong.pt", tmp_path / "c", "torch"], capture_output=True, text=True)
    assert refused.stderr == "'weight' has the shape [4, 6], but the module's has [6, 4]\n"
