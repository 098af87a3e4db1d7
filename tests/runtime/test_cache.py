"""The cache on disk saves compiling, and whatever state it is in, it costs only time."""

import os
import stat
import sys

import jax
import pytest

import seqjax as sj
from seqjax.runtime.compiling import cache
from tests.scale.jobs import finish, start
from tests.tagger.reference import FOLDER

pytestmark = pytest.mark.skipif(not hasattr(os, "getuid"), reason="checks POSIX permissions")

TAG = """
import sys, jax
from seqjax.cli import main
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rpartition("/")[2]))
status = main(sys.argv[1:])
print(events.count("cache_hits"), events.count("cache_misses"))
sys.exit(status)
"""


@pytest.fixture
def settings(monkeypatch):
    """What would be set, without setting it in this process."""
    found = {}
    monkeypatch.setattr(jax.config, "update", found.__setitem__)
    return found


@pytest.mark.slow
def test_the_command_line_uses_it_and_mends_it(tmp_path, monkeypatch):
    monkeypatch.delenv("SEQJAX_NO_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))

    def tag(*flags):
        command = "tag", *flags, "-m", FOLDER / "tiny.model.txt", FOLDER / "tiny.test"
        out, err = start("-c", TAG, *command).communicate(timeout=300)
        *lines, counts = out.splitlines()
        assert (lines, err) == ((FOLDER / "expected.txt").read_text("utf-8").splitlines(), "")
        return [int(count) > 0 for count in counts.split()]

    assert tag("--no-cache") == [False, False]
    assert list(tmp_path.iterdir()) == []
    assert tag() == [False, True]
    assert tag() == [True, False]
    entries = list(tmp_path.rglob("*-cache"))
    assert stat.S_IMODE(entries[0].parent.stat().st_mode) == 0o700
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:40])
    assert tag() == [False, True]
    lock = entries[0].parent / ".lockfile"  # JAX can now neither read nor write, even as root
    lock.unlink(missing_ok=True)
    lock.mkdir()
    assert not tag()[0]


def test_it_stays_within_its_size_even_if_set_late(tmp_path):
    script = f"""
import jax, seqjax as sj
jax.numpy.ones(1)
sj.cache_compilations({str(tmp_path)!r}, max_bytes=10_000)
for size in range(2, 20):
    jax.numpy.ones(size)
"""
    finish(start("-c", script))
    assert 0 < sum(entry.stat().st_size for entry in tmp_path.rglob("*-cache")) <= 10_000


def test_unlike_cpus_get_folders_of_their_own(tmp_path, settings, monkeypatch):
    first = sj.cache_compilations(tmp_path)
    assert settings["jax_compilation_cache_dir"] == str(first)
    monkeypatch.setattr(cache.platform, "machine", lambda: "another")
    assert sj.cache_compilations(tmp_path) not in (first, None)


def test_one_bound_serves_the_folders_of_all_cpus(tmp_path, settings, monkeypatch):
    for number in range(5):
        monkeypatch.setattr(cache.platform, "machine", lambda number=number: f"host {number}")
        own = sj.cache_compilations(tmp_path, max_bytes=1000)
        for entry in range(settings["jax_compilation_cache_max_size"] // 100):  # as JAX fills it
            (own / f"{entry}-cache").write_bytes(bytes(100))
            (own / f"{entry}-atime").touch()
        assert sum(entry.stat().st_size for entry in tmp_path.rglob("*-cache")) == 1000


def test_without_platformdirs_there_is_no_default_folder(settings, monkeypatch):
    monkeypatch.setitem(sys.modules, "platformdirs", None)
    assert (sj.cache_compilations(), settings) == (None, {})


def test_a_folder_that_cannot_be_made_or_trusted_is_not_used(tmp_path, settings):
    sj.cache_compilations(tmp_path).chmod(0o777)
    settings.clear()
    (tmp_path / "file").touch()
    assert (sj.cache_compilations(tmp_path), sj.cache_compilations(tmp_path / "file")) == (
        None,
        None,
    )
    assert settings == {}
