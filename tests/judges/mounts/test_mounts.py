"""Real NFS and real s3fs, each with two clients. What the server holds afterwards is compared byte for byte."""

import json
import os

import pytest
from clients import Clients


@pytest.fixture(params=["nfs4", "nfs3-local-locks", "s3fs"])
def clients(request, tmp_path):
    return Clients(tmp_path, request.param)


def test_two_nodes_convert_and_overwrite(clients):
    clients.run('test ! -e n1/exports; both convert "$B" exports/out; both convert "$A" exports/out --overwrite')
    clients.assert_holds(**{"exports/out": clients.a})


def test_a_second_run_leaves_an_output_alone_that_was_renamed(clients):
    clients.run('both convert "$A" best; mv n0/best n0/old; both convert "$B" best')
    clients.assert_holds(old=clients.a, best=clients.b)


def test_another_node_resumes_a_killed_run(clients):
    clients.run("""
        on n0 convert "$A" out --to xla-fsdp --shards 6 --sequential --threads 1 --bwlimit 2M & killed=$!
        until_there 'n0/.out.reshard-partial/run-*/journal/*-*'
        kill -KILL $killed; exits 137 wait $killed
        test ! -e n0/out
        one n1 convert "$A" out --to xla-fsdp --shards 6 --sequential --json >report
        "$RESHARD" verify "$A" n1/out""")
    assert json.loads((clients.folder / "report").read_text())["bytes"]["resumed"] > 0
    assert os.listdir(clients.files) == ["out"] and not list(clients.files.glob("out/.*"))


def test_a_rival_and_clean_are_kept_out_of_a_live_run(clients):
    said = clients.run("""
        on n0 convert "$A" out --bwlimit 1K & first=$!
        until_there 'n0/.out.reshard-partial/run-*/journal/head'
        exits 4 one n1 convert "$B" out
        one n1 clean .
        kill -USR1 $first; exits 75 wait $first
        one n1 convert "$A" out""")
    assert "another run is writing here" in said and "in use" in said
    clients.assert_holds(out=clients.a)


def test_of_two_runs_that_start_together_at_most_one_succeeds(clients):
    clients.run("""
        on n0 convert "$A" out --bwlimit 6M & first=$!
        on n1 convert "$B" out --bwlimit 6M & second=$!
        if wait $first; then echo a >>winners; fi
        if wait $second; then echo b >>winners; fi
        test -e winners || { one n0 convert "$A" out; echo a >winners; }""")
    (winner,) = (clients.folder / "winners").read_text().split()
    clients.assert_holds(out=getattr(clients, winner))


def test_latest_follows_the_steps_of_both_nodes_and_never_goes_back(clients):
    clients.run("""
        both convert "$A" step1 --latest
        one n1 convert "$B" step3 --latest
        exits 2 one n0 convert "$A" step2 --latest""")
    assert os.readlink(clients.files / "latest") == "step3"
    (clients.files / "latest").unlink()
    clients.assert_holds(step1=clients.a, step3=clients.b)


def test_clean_removes_what_a_killed_run_on_another_node_has_left(clients):
    clients.run("""
        both convert "$B" kept
        on n0 convert "$A" out --bwlimit 1K & killed=$!
        until_there 'n0/.out.reshard-partial/run-*/journal/head'
        kill -KILL $killed; exits 137 wait $killed
        one n1 clean .""")
    clients.assert_holds(kept=clients.b)
