"""Files as people really have them, and the mistakes that could cost them one."""

import errno
import gzip
import json
import os
import re
import tempfile
from pathlib import Path

import pytest

from seqjax import data, storage
from seqjax.cli import main

GERMEVAL = (
    "#\thttp://a.de\t[2009]\n1\tAnn\tB-PER\tO\n2\t#\tO\tO\n# inner\n3\tRom\tB-LOC\tB-ORG\n\n# end\n"
)


def test_a_corpus_is_never_replaced_by_a_model(seqjax):
    before = Path("tiny.test").read_bytes()
    assert "tiny.test exists and is not a model" in seqjax("learn tiny.data tiny.test", status=1)
    Path("new.txt").write_bytes(before)
    assert "new.txt exists" in seqjax("learn -t tiny.template tiny.data new", status=1)
    assert Path("tiny.test").read_bytes() == Path("new.txt").read_bytes() == before
    Path("empty").touch()
    for name in "empty", "empty", "tiny.model", "tiny.model.txt":
        seqjax(f"learn -m 0 tiny.data {name}")


def test_a_full_disk_is_found_before_training(seqjax, monkeypatch):
    def small(**options):
        def write(content):
            if len(content) > 100:
                raise OSError(errno.ENOSPC, "No space left on device")

        (file := real(**options)).write = write
        return file

    real = tempfile.NamedTemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", small)
    assert re.search("No space.*has room for", seqjax("learn tiny.data model", status=1))


def test_columns_and_comments_are_remembered(seqjax):
    Path("train").write_text(GERMEVAL)
    assert re.search("--comments.*--inputs and --column", seqjax("learn train model", status=1))
    seqjax("learn --comments # --inputs 1 --column 2 train model")
    tagged = seqjax("tag -m model train")
    assert tagged == re.sub(r"(?m)^(\d\t.*?)(\t.*?)(\t.*)", r"\1\2\3\2", GERMEVAL)
    assert "FB1: 100.00" in seqjax("eval --comments # --column 2", tagged)
    assert seqjax("tag -m model", "1 Rom\n") == "1\tRom\tB-LOC\n\n"
    assert "no column 7" in seqjax("learn --comments # --column 7 train model", status=1)
    assert "column 3 is the label" in seqjax(
        "learn --comments # --inputs 1,3 train model", status=1
    )


def test_declared_conllu_fields_are_honoured(seqjax):
    text = "# global.columns = ID FORM UPOS LEMMA X:Y\n"
    text += "1\tCats\tNOUN\tcat\t*\n\n1\tran\tVERB\trun\t1\n\n"
    Path("train.cupt").write_text(text)
    seqjax("learn train.cupt model")
    assert seqjax("tag -m model --conllu", re.sub("NOUN|VERB", "_", text)) == text
    assert [s.column("x:y") for s in data.read_conllu("train.cupt")] == [["*"], ["1"]]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("Ann,B-PER\nran,O\n", "commas"),
        ("Ann;B-PER\nNew York;B-LOC\n", "semicolons"),
        ('"Ann"\t"B-PER"\n"ran"\t"O"\n', "quoting"),
        ('""""\tO\nran\tO\n', "quoting"),
    ],
)
def test_a_spreadsheet_s_habits_are_named(seqjax, text, named):
    Path("train").write_text(text)
    assert named in seqjax("learn train model", status=1)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [("12 Oak St, Boston\n", "--text"), ("1\tHi" + "\t_" * 8 + "\n", "--conllu")],
)
def test_rows_wider_than_in_training_are_refused(seqjax, text, remedy):
    Path("wide").write_text(text)
    assert remedy in seqjax("tag -m tiny.model wide", status=1)
    assert seqjax("tag -m tiny.model --inputs 0,1 wide").startswith(text[:2])


def test_two_words_are_not_a_token_and_its_label(seqjax):
    seqjax("learn - model", "Ann B-PER\nleft O\n")
    for line in "Ann left\n", "Ann left Oslo\n", "Ann left\nBo left Oslo\n":
        assert "--text" in seqjax("tag -m model", line, status=1)


@pytest.mark.parametrize("line", ['U1:%m[0,0,".?$"]', "U:%t[0,0]", "U:%[0,0]", "U:%x(0,0)"])
def test_a_macro_of_another_tool_is_refused(seqjax, line):
    Path("template").write_text(f"B\n{line}\n")
    assert re.search(
        "template, line 2: .* macro", seqjax("learn template tiny.data model", status=1)
    )


@pytest.mark.parametrize(
    ("template", "word", "encoding", "fault"),
    [
        ("U:%x[9,0]", "a", "utf-8", "beyond 8 rows"),
        ("U:5%%x[0,0]", "a", "utf-8", "has a %"),
        ("U:%x[0,0]", "a b", "utf-8", "has a space"),
        ("U:%x[0,0]", "a", "utf-16", "cannot read utf-16"),
    ],
)
def test_what_crfpp_would_misread_is_refused_before_training(
    seqjax, template, word, encoding, fault
):
    Path("template").write_text(template, encoding)
    Path("train").write_text(f"{word}\tX\nc\tY\n", encoding)
    assert fault in seqjax(f"learn -t --encoding {encoding} template train model", status=1)


@pytest.mark.parametrize("flag", ["-v1", "-v2", "-n2"])
def test_eval_names_the_flag_whose_output_it_cannot_score(seqjax, flag):
    assert f"tag {flag[:2]}" in seqjax(
        "eval", seqjax(f"tag -m tiny.model {flag} tiny.data"), status=1
    )


def test_output_is_compressed_or_written_through_and_a_model_may_be_a_pipe(seqjax):
    wanted = seqjax("tag -m tiny.model tiny.test")
    assert wanted == Path("expected.txt").read_text()
    seqjax("tag -m tiny.model -o out.gz tiny.test")
    assert gzip.decompress(Path("out.gz").read_bytes()).decode() == wanted
    with Path("log").open("a") as log:
        print("before", file=log, flush=True)
        seqjax(f"tag -m tiny.model -o /dev/fd/{log.fileno()} tiny.test")
    assert Path("log").read_text() == "before\n" + wanted
    reading, writing = os.pipe()
    os.write(writing, Path("tiny.model.txt").read_bytes())
    os.close(writing)
    assert seqjax(f"tag -m /dev/fd/{reading} tiny.test") == wanted
    os.close(reading)


def test_a_scheme_that_leaves_a_label_out_of_reach_is_refused(seqjax):
    Path("train").write_text("Ann I-PER\nran O\n")
    seqjax("learn train model")
    assert re.search(
        "I-PER can never be used.*use IO", seqjax("tag -m model --scheme BIO", status=1)
    )
    assert seqjax("tag -m model --scheme IOB1", "Ann\n") == "Ann\tI-PER\n\n"


@pytest.mark.slow
def test_text_in_and_entities_out(seqjax):
    lines = [
        {"text": "Ann flew to New\tYork.", "entities": [[0, 3, "PER"], [12, 20, "LOC"]]},
        {"text": "", "entities": []},
        {"text": " Bo left Köln", "entities": [{"start": 9, "end": 13, "label": "LOC"}]},
    ]
    Path("train.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    seqjax("learn --text --seen-pairs train.jsonl model")
    text = "".join(line["text"] + "\n" for line in lines)
    rows = [row.split("\t") for row in seqjax("tag -m model --text", text).splitlines()]
    assert [row[:4] + row[5:] for row in rows[1:]] == [
        ["0", "12", "20", "LOC", "New York"],
        ["2", "9", "13", "LOC", "Köln"],
    ]
    written = seqjax("tag -m model --text --jsonl", text)
    found = list(map(json.loads, written.splitlines()))
    assert [line["text"] for line in found] == text.split("\n")[:-1]
    assert found[0]["entities"][1]["text"] == "New\tYork"
    seqjax("learn -m 0 --text - again", written)
    assert "line 1: expected JSON" in seqjax("learn --text - again", text, status=1)
    assert "2 columns for each token" in seqjax("tag -m tiny.model --text", status=1)


def test_the_separator_is_named_when_a_chosen_column_is_missing(seqjax, capsysbinary):
    Path("train").write_text("1;Ann;B-PER\n2;ran;O\n")
    assert main(["eval", "train"]) == 1
    assert "semicolons" in capsysbinary.readouterr().err.decode()


def test_a_draft_is_private_from_its_first_byte(tmp_path):
    (target := tmp_path / "secret").touch(0o600)
    with storage.atomic(target) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600
    assert target.stat().st_mode & 0o777 == 0o600
