import io
import shutil
import sys

import pytest

from seqjax.cli import main
from tests.tagger.reference import FOLDER


@pytest.fixture
def seqjax(monkeypatch, capsysbinary, tmp_path):
    """Run a command beside the tiny corpus. Return its output, or the one line of its failure."""
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True))

    def run(command, text="", *, status=0, encoding="utf-8"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode(encoding))))
        try:
            found = main(command.split())
        except SystemExit as stop:
            found = stop.code
        out, err = capsysbinary.readouterr()
        assert (found, len(err.splitlines())) == (status, bool(status)), err
        return err.decode() if status else out.decode(encoding)

    return run
