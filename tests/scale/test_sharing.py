"""Fits on four devices, and in two processes, reach what one device does."""

import functools
import json
import shutil
import signal

import numpy as np
import pytest

from seqjax import scale
from seqjax.cli import main
from seqjax.tagger import Tagger
from tests.scale.jobs import JOBS, finish, loopback, start
from tests.tagger.reference import FOLDER


@functools.cache
def alone(name):
    return JOBS[name](slice(None)).objectives


def last_line(process):
    return json.loads(finish(process).splitlines()[-1])


@pytest.mark.parametrize("names", ["hmm,hmm of two,crf,crf of two,adam", "bilstm"])
@pytest.mark.slow
def test_four_devices_take_the_steps_of_one(names):
    for name, found in last_line(start("-m", "tests.scale.jobs", names, devices=4)).items():
        np.testing.assert_allclose(found[:4], alone(name)[:4], rtol=1e-4, err_msg=name)
        np.testing.assert_allclose(found[-1], alone(name)[-1], rtol=1e-4, err_msg=name)


@pytest.mark.slow
def test_two_processes_train_one_bilstm():
    command = "-m", "tests.scale.jobs", "bilstm", loopback()
    first, second = map(last_line, [start(*command, 0), start(*command, 1, devices=3)])
    assert first == second
    assert first["bilstm"][-1] < 0.8 * first["bilstm"][0]  # its batches are not one process's


@pytest.mark.slow
def test_two_processes_reach_the_optimum_of_one():
    """They have unequal shares, or none; and the second has three devices."""
    command = "-m", "tests.scale.jobs", "hmm,restarts,crf,crf of two,adam,tagger", loopback()
    first, second = map(last_line, [start(*command, 0), start(*command, 1, devices=3)])
    assert first == second
    for name, found in first.items():
        np.testing.assert_allclose(found[-1], alone(name)[-1], rtol=1e-4, err_msg=name)


@pytest.mark.slow
def test_a_killed_process_ends_the_other_and_a_restart_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True))
    learn = "learn", "-c", "4", "-a", "SGD", "-e", "0", "-m", "150", "tiny.template", "tiny.data"

    def both():
        options = "--checkpoint", "saved", "--checkpoint-every", 0, "--num-processes", 2
        options += "--coordinator", loopback(), "--process-id"
        return [start("-m", "seqjax", *learn, f"model{n}", *options, n) for n in (0, 1)]

    first, second = both()
    assert any(line.startswith("iter=3 ") for line in first.stdout), finish(first, 1)
    second.kill()
    finish(second, 1)
    assert "lost contact with another process" in finish(first, 1)
    assert not (tmp_path / "model0").exists()

    resumed, silent = map(finish, both())
    assert "iter=1 " not in resumed
    assert "iter=150 " in resumed
    assert "iter=" not in silent
    assert not (tmp_path / "model1").exists()
    assert main([*learn, "whole"]) == 0
    shared, whole = Tagger.load("model0"), Tagger.load("whole")
    order = list(map(shared.state_features.index, whole.state_features))
    np.testing.assert_allclose(shared.model.state[order], whole.model.state, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault", [pytest.param("data", id="bilstm data"), "options", "SIGINT", "SIGTERM"]
)
def test_a_fault_in_one_process_ends_both(fault, tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    (tmp_path / "part0").write_text("a O\nb B-X\n")
    (tmp_path / "part1").write_text("a O\nb I-X\n")
    learn = "-m", "seqjax", "learn", "part{process}", "model", "--coordinator", loopback()
    learn += ("--bilstm", "--scheme", "BIO") if fault == "data" else ("-a", "SGD", "-e", 0)
    learn += "--num-processes", 2, "--process-id"
    first, second = (
        start(*learn, n, "-m", 10**6 + n * (fault == "options"), cwd=tmp_path) for n in (0, 1)
    )
    if fault.startswith("SIG"):
        assert any(line.startswith("iter=1 ") for line in first.stdout)
        second.send_signal(getattr(signal, fault))
    expected = {"data": "part1, line 1", "options": "process 1 has max_iter"}
    assert expected.get(fault, "lost contact") in finish(first, 1) + finish(second, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coordinator": "localhost"}, "give HOST:PORT"),
        ({"num_processes": 2, "process_id": 2}, "no process 2 among 2"),
    ],
)
def test_a_wrong_layout_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        scale.join(**options)
