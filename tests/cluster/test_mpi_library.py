"""MPI is loaded only under a launcher. The judge wheel runs the other implementations."""

import os

import pytest
from cases import case
from program import run

SOURCE = case("xla-fsdp/torchacc-flat-adamw-w4").input


@pytest.mark.parametrize("ranks", [None, 2])
def test_the_library_and_its_plug_in_are_loaded_only_for_several_ranks(ranks):
    loaded = run("inspect", SOURCE, ranks=ranks, env=os.environ | {"LD_DEBUG": "files"}).stderr
    assert "libisal" in loaded
    assert ("libmpi.so" in loaded, "libreshard_mpi_openmpi.so" in loaded) == (bool(ranks), bool(ranks))


@pytest.mark.parametrize(("library", "cause"), [("/absent/libmpi.so", "cannot load"), ("libz.so.1", "MPI_Init_thread")])
def test_a_wrong_library_is_named_and_harms_no_lone_process(library, cause):
    variables = os.environ | {"RESHARD_LIBMPI": library}
    run("inspect", SOURCE, env=variables)
    assert "no MPI library found" in run("--version", env=variables).stdout
    message = run("inspect", SOURCE, "--mpi", env=variables, status=2).stderr
    assert library in message and cause in message and "RESHARD_LIBMPI" in message
