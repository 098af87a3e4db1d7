import io
import os
import subprocess
import sys

import pytest

from seqjax.cli import main

TAGGED = "Ann B-PER I-PER\nLee I-PER I-PER\nin O O\n\nRome B-LOC B-PER\n"
REPORT = """\
processed 4 tokens with 2 phrases; found: 2 phrases; correct: 1.
accuracy:  50.00%; precision:  50.00%; recall:  50.00%; FB1:  50.00
              LOC: precision:   0.00%; recall:   0.00%; FB1:   0.00  0
              PER: precision:  50.00%; recall: 100.00%; FB1:  66.67  2
"""


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(text, *arguments, gold=None, status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        if gold is not None:
            (tmp_path / arguments[1]).write_bytes(gold.encode())
        assert main(["eval", *arguments]) == status
        out, err = capsys.readouterr()
        assert len(err.splitlines()) == status
        return out + err

    return run


def conllu(**tags):
    rows = (f"{n}\t{word}\t_\t{tags[word]}" + "\t_" * 6 + "\n" for n, word in enumerate(tags, 1))
    return "# text\n" + "".join(rows)


def test_report(run):
    assert run(TAGGED) == REPORT
    assert run(TAGGED.replace("\n\n", "\n-X- O O\n")) == REPORT
    assert "found: 1 phrases; correct: 0." in run(TAGGED, "--strict")


def test_plain_tags(run):
    assert run("a NOUN NOUN\nb X VERB\n") == "processed 2 tokens; correct: 1.\naccuracy:  50.00%\n"
    assert "phrases" not in run(TAGGED, "--scheme", "plain")


def test_words(run):
    report = run("a B B\nb E E\nc S B\nd S E\n")
    assert "with 3 words; found: 2 words; correct: 1." in report
    assert run("ab cd\n", "--gold", "g.txt", "--segment", gold="ab c d\n") == report
    gold = conllu(ab="X", c="X", d="X")
    assert run("ab cd\n", "--gold", "g.conllu", "--segment", gold=gold) == report


def test_gold_in_its_own_file(run):
    assert "50.00%" in run(conllu(a="X", b="X"), "--gold", "g.conllu", gold=conllu(a="X", b="SYM"))
    assert "100.00%" in run("a X\n", "--gold", "g", gold="a X\n")
    assert "line 1: the sentence's tokens differ" in run("b X\n", "--gold", "g", status=1)
    assert "line 3: the other file ends" in run("a X\n\nb X\n", "--gold", "g", status=1)


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("", [], "<stdin> has no tokens"),
        ("a\n", [], "line 1: one column only"),
        ("a O O\nb O\n", [], "line 2: 2 column"),
        ("", ["absent.txt"], "absent.txt: No such file"),
        ("", ["a.conllu"], "--gold"),
        (TAGGED, ["--scheme", "BMES"], "not in the BMES scheme"),
        (TAGGED, ["--encoding", "rot13"], "unknown encoding"),
    ],
)
def test_mistakes_get_one_line(run, text, arguments, message):
    assert message in run(text, *arguments, status=1)


def test_c_locale(tmp_path):
    path = tmp_path / "größe" / "out.txt"
    path.parent.mkdir()
    path.write_bytes("太郎 B-人名 B-人名\n".encode())
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-m", "seqjax", "eval", path], env=env)
    assert "人名: precision: 100.00%" in output.decode()
