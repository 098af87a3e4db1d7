"""One corpus in every way that the rules allow gives one model; damage gives an error."""

import csv
import io
import json
import random
import re
import unicodedata
from pathlib import Path

import pandas as pd
import pytest

from seqjax import data
from seqjax.cli import main
from seqjax.tagger import Tagger

NAMES = {"PER": ["Zoë", "Ann Lee", "José"], "Job title": ["chef", "head nurse"], "LOC": ["北京"]}
FILLERS = ["saw", "😀", "in", ",", '"', "#", "𝒳", "met"]


def corpus(seed):
    """Return sentences of (words, type or None), each of which begins with a plain word."""
    rng = random.Random(seed)

    def sentence():
        yield "so", None
        for kind in rng.sample(list(NAMES), 3):
            yield rng.choice(FILLERS), None
            yield rng.choice(NAMES[kind]), kind

    return [list(sentence()) for _ in range(6)]


def rows_of(seed):
    return [
        [[words, "" if kind else "x", f"B-{kind}" if kind else "O"] for words, kind in each]
        for each in corpus(seed)
    ]


def column_file(sentences, rng):
    """Write rows in a random spelling. Return the text, and the flag that it needs."""
    mark, end = rng.choice("\t\t,;"), rng.choice(["\n", "\r\n", "\r"])
    out = io.StringIO()
    writer = csv.writer(out, delimiter=mark, lineterminator=end, quoting=rng.randrange(2))
    for rows in sentences:
        for *others, label in rows:
            cells = [*others, label + rng.choice(["", " ", "\xa0"])]
            out.write("\t".join(cells) + end) if mark == "\t" else writer.writerow(cells)
        out.write(rng.choice(["", mark * 2]) + end)
    text = unicodedata.normalize(rng.choice(["NFC", "NFD"]), out.getvalue())
    return rng.choice(["", "\ufeff"]) + text, "" if mark == "\t" else f"--separator {mark}"


def learnt(seqjax, flags, text):
    Path("train").write_bytes(text.encode())
    seqjax(f"learn -m 2 {flags} train model")
    tagger = Tagger.load("model")
    return tagger.labels, tagger.state_features, tagger.model.state.tolist()


@pytest.mark.parametrize("seed", range(2))
def test_every_spelling_of_a_column_file_gives_one_model(seqjax, seed):
    rows, rng = rows_of(seed), random.Random(seed)
    found = [learnt(seqjax, *column_file(rows, rng)[::-1]) for _ in range(8)]
    own = Tagger.train(
        [[row[:2] for row in each] for each in rows],
        [[row[2] for row in each] for each in rows],
        max_iter=2,
    )
    assert found == [(own.labels, own.state_features, own.model.state.tolist())] * 8


DAMAGE = [
    lambda word, middle, label: [word, middle, ""],
    lambda word, middle, label: [word, middle],
    lambda word, middle, label: [word, middle, label.lower()],
    lambda word, middle, label: ["", middle, label],
    lambda word, middle, label: [word, middle, f'"{label}"'],
    lambda word, middle, label: [word, middle, label, "more"],
    lambda word, middle, label: [f"{word} {middle} {label}"],
    lambda word, middle, label: ['""""', middle, label],
]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cell_is_pointed_at(seqjax, damage):
    rng = random.Random(DAMAGE.index(damage))
    for _ in range(4):
        rows, number, place = rows_of(0), rng.randrange(6), rng.randrange(1, 7)
        rows[number][place] = damage(*rows[number][place])
        text = "\n".join("".join("\t".join(row) + "\n" for row in each) for each in rows)
        assert re.search(rf"line {8 * number + place + 1}\b", seqjax("learn - m", text, status=1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("New York\t\nis\tO\n", "line 1, column 1.*empty"),
        ("New York\nis\tO\n", "line 2: .*--separator"),
        ("token\ttag\nAnn\tB-PER\n", "line 1, column 1.*header"),
        ("Wort\tEtikett\nAnn\tB-PER\nlief\tO\n", "line 1, column 1.*header"),
        ("mot\tnature\nAnn\tPROPN\nva\tVERB\n", "line 1, column 1.*header"),
        ("a\tdet\n\ntoken\ttag\nb\tnoun\n", "line 3, column 1.*header"),
        ("a\tO\nb\tO\nc\tB-X\nd\t#N/A\ne\t0\n", "line 4, column 1.*stray"),
        ("a b\tO\n" * 200, "line 1: .*--separator tab"),
        ('{"text": "in Rome", "entities": [[3, 7, "LOC"]]}\n', "--text"),
        ('[\n {\n  "text": "in Rome"\n }\n]\n', "--text"),
    ],
)
def test_what_would_teach_a_wrong_label_is_refused(seqjax, text, message):
    assert re.search(message, seqjax("learn - model", text, status=1))


def test_one_late_row_settles_that_cells_hold_spaces(tmp_path):
    (path := tmp_path / "train").write_text("a b\tO\n" * 200 + "c\tO\n")
    assert next(data.read_columns(path)).column(0) == ["a b"] * 200 + ["c"]


def test_an_empty_cell_keeps_its_place_in_the_output(seqjax):
    text = "Ann\t\tx\tB-PER\nran\ty\t\tO\n"
    seqjax("learn - model", text)
    assert seqjax("tag -m model", text) == "Ann\t\tx\tB-PER\tB-PER\nran\ty\t\tO\tO\n\n"


def test_a_label_of_conllu_is_trimmed_and_never_empty(seqjax):
    line = "1\tAnn\t_\t{}" + "\t_" * 6 + "\n"
    seqjax("learn -m 0 --conllu - model", line.format("PROPN "))
    assert Tagger.load("model").labels == ("PROPN",)
    assert "line 1, column UPOS" in seqjax("learn --conllu - model", line.format(""), status=1)


def annotated(seed, form="NFC", encoding="utf-32-le"):
    """Return texts with their (start, stop, type, text), in an encoding's units."""
    found = []
    for each in corpus(seed):
        text, spans = "", []
        for words, kind in each:
            words, unit = unicodedata.normalize(form, words), len("a".encode(encoding))
            start, text = len(text.encode(encoding)) // unit, f"{text}{words} "
            spans += [(start, start + len(words.encode(encoding)) // unit, kind, words)] * bool(
                kind
            )
        found.append((text, spans))
    return found


def regions(spans):
    return [{"start": a, "end": b, "labels": [y], "text": x} for a, b, y, x in spans]


def task(text, spans, **marks):
    results = [{"type": "labels", "value": value} for value in regions(spans)]
    results.append({"type": "choices", "value": {"choices": ["Good"]}})
    return {"id": 1, "data": {"body": text}, "annotations": [{"result": results} | marks]}


TOOLS = {
    "doccano": lambda text, spans: {"text": text, "label": [x[:3] for x in spans], "Comments": []},
    "relations": lambda text, spans: {
        "text": text,
        "entities": [{"start_offset": a, "end_offset": b, "label": y} for a, b, y, _ in spans],
        "relations": [],
    },
    "Prodigy": lambda text, spans: {
        "text": text,
        "spans": [{"start": a, "end": b, "label": y} for a, b, y, _ in spans],
        "answer": "accept",
    },
    "Label Studio": task,
    "its short form": lambda text, spans: {"text": text, "ner": regions(spans), "annotation_id": 1},
    "spaCy": lambda text, spans: [text, {"entities": [x[:3] for x in spans]}],
}
UNWANTED = [
    {"text": "Bo", "spans": [{"start": 0, "end": 2, "label": "X"}], "answer": "reject"},
    {"text": "Bo", "answer": "ignore"},
    task("Bo", [], was_cancelled=True),
    {"data": {"text": "Bo"}, "annotations": []},
    {"text": "Bo", "annotator": None, "annotation_id": None},
]


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.slow
def test_every_export_gives_one_model(seqjax, tool):
    own = Tagger.train_on_text(*zip(*annotated(0), strict=True), max_iter=2)
    wanted, rng = (own.labels, own.state_features, own.model.state.tolist()), random.Random(tool)
    layouts = [
        lambda records: "".join(json.dumps(x, ensure_ascii=False) + "\r\n" for x in records),
        json.dumps,
        lambda records: json.dumps(records, indent=2),
    ]
    for layout, encoding in zip(layouts, ["utf-16-le", "utf-32-le", "utf-16-le"], strict=True):
        records = [TOOLS[tool](*x) for x in annotated(0, rng.choice(["NFC", "NFD"]), encoding)]
        records.insert(rng.randrange(6), rng.choice(UNWANTED))
        flag = "--utf16" * (encoding == "utf-16-le")
        assert learnt(seqjax, f"--text {flag}", layout(records)) == wanted
        assert not flag or re.search("UTF-16.*--utf16", seqjax("learn --text train m", status=1))
        for given in "train", records:
            tagger = Tagger.train_on_text(given, utf16=bool(flag), max_iter=0)
            assert tagger.labels == own.labels
        tagged = seqjax("tag -m model --text --jsonl train")
        report = seqjax(f"eval {flag}", tagged)
        assert "with 18 phrases" in report
        assert seqjax(f"eval {flag} --gold train", tagged) == report
        converted = seqjax(f"tag -m model --text --jsonl {flag} train")
        assert seqjax("eval", converted) == seqjax(f"eval {flag}", converted) == report


def test_a_damaged_offset_is_pointed_at_or_harmless(seqjax):
    rng = random.Random(0)
    lines = [json.dumps(task(*x)) for x in annotated(0)]
    wanted = learnt(seqjax, "--text", "\n".join(lines))
    for _ in range(20):
        text, spans = annotated(0)[number := rng.randrange(6)]
        span = list(spans.pop(rng.randrange(3)))
        span[end := rng.randrange(2)] += (change := rng.choice([-2, -1, 1, 2]))
        damaged = "\n".join([*lines[:number], json.dumps(task(text, [*spans, span]))])
        if change == 2 * end - 1:  # it gains only a space
            assert learnt(seqjax, "--text", "\n".join([damaged, *lines[number + 1 :]])) == wanted
        else:
            assert f"line {number + 1} has the span" in seqjax(
                "learn --text - m", damaged, status=1
            )


def test_an_array_may_be_longer_than_a_line(seqjax):
    record = {"text": "in Rome", "label": [[3, 7, "LOC"]], "note": "x" * 600_000}
    assert learnt(seqjax, "--text", json.dumps([record] * 2))[0] == ("B-LOC", "O")
    assert "--text" in seqjax("learn train model", status=1)


def test_a_span_that_cuts_a_token_is_refused_and_is_scored_as_given(seqjax):
    lines = [["take 20mg", {"entities": [[5, 7, "DOSE"]]}], ["5 pills", [[0, 1, "DOSE"]]]]
    Path("train").write_text(json.dumps(lines))
    assert "cuts the token '20mg'" in seqjax("learn --text train model", status=1)
    for way, score, found in ("widen", "50.00", ["20mg"]), ("drop", "66.67", []):
        log = seqjax(f"learn --text --cut-spans {way} --held-out train train model")
        assert f"heldout_f1={score}\n\n" in log
        assert f"FB1:  {score}" in seqjax("eval", seqjax("tag -m model --text --jsonl train"))
        assert [e.text for e in Tagger.load("model").entities(["take 20mg"])[0]] == found
    assert "--jsonl" in seqjax("eval", seqjax("tag -m model --text train"), status=1)


def test_widening_hides_no_shift():
    spans = [(9, 13, "LOC"), (24, 26, "DOSE")]
    with pytest.raises(ValueError, match="UTF-16"):
        Tagger.train_on_text(["😀😀😀😀 Rome today and 20mg daily"], [spans], cut_spans="widen")


def test_a_remembered_separator_serves_only_files_that_have_it(seqjax):
    seqjax("learn --separator , - model", "Text,B-ENTITY\nleft,O\n")
    assert seqjax("tag -m model", "left,O\n") == "left\tO\tO\n\n"
    assert seqjax("tag -m model", "left\n,\n").split()[::2] == ["left", ","]
    assert "--text" in seqjax("tag -m model", "Ann left Oslo\n", status=1)
    assert "--gold" in seqjax("eval", seqjax("tag -m model", "Text\n"), status=1)


def test_users_text_stays_text(seqjax):
    texts = ['"a', "=b", "c\u2028d"]
    records = [{"text": text, "label": [[0, len(text), "X"]]} for text in texts]
    seqjax("learn --text - model", json.dumps(records))
    table = seqjax("tag -m model --text", "\n".join(texts))
    assert list(pd.read_csv(io.StringIO(table), sep="\t", header=None)[5]) == ['"a', "'=b", "c d"]
    lines = seqjax("tag -m model --text --jsonl", "\n".join(texts)).splitlines()
    assert [json.loads(line)["text"] for line in lines] == texts


def test_nothing_is_written_over_an_input_or_another_kind(seqjax, monkeypatch):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "inputs" in seqjax("tag -m tiny.model -o tiny.test ./tiny.test", status=1)
    assert "is a model" in seqjax("tag -m tiny.model -o tiny.model.txt tiny.test", status=1)
    with Path("tiny.test").open() as source:
        monkeypatch.setattr("sys.stdin", source)
        assert main(["tag", "-m", "tiny.model", "-o", "tiny.test"]) == 1
    tagger = Tagger.load("tiny.model")
    for save in tagger.save, tagger.save_crfpp:
        with pytest.raises(ValueError, match="not a model"):
            save("tiny.data")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_task_counts_once_however_many_annotations_agree():
    def features(*annotations):
        task = {"id": 7, "text": "in Rome", "ner": regions([(3, 7, "LOC", "Rome")])}
        records = [task | {"annotation_id": n} for n in annotations]
        return Tagger.train_on_text(records, min_count=2, max_iter=0).state_features

    assert features(1, 2) == features(1)
