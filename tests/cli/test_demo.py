import re

import pytest

from seqjax.cli import main


@pytest.mark.slow
def test_the_demo_gets_each_part_right(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not main(["demo", "--figures", "figures"])
    printed = capsys.readouterr().out
    assert "rainy, rainy, sunny, with probability 0.055296" in printed
    rows = re.findall(r"true ([\d. ]+?) +found ([\d. ]+)", printed)
    assert len(rows) == 4
    for true, found in rows:
        assert [*map(float, found.split())] == pytest.approx([*map(float, true.split())], abs=0.03)
    best, *others = map(float, re.findall(r"([\d.]+)% of states", printed))
    assert others == pytest.approx([best, best], abs=1)
    assert float(re.search(r"largest error +(\S+),", printed)[1]) < 1e-3
    written = [path.read_bytes()[:4] for path in tmp_path.rglob("*") if path.is_file()]
    assert written == [b"\x89PNG"] * 4
