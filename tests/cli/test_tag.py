import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.tagger.reference import TEST, TextModel, has_span, is_bio, marginal

TAG = "tag -m tiny.model.txt"
NUMBER = re.compile(r"\d\.\d{6}")
CONLLU = """\
# sent_id = 1
# text = Don't go to New York
1-2	Don't	_	_	_	_	_	_	_	_
1	Do	do	AUX	VB	_	3	aux	_	_
2	n't	not	PART	RB	_	3	advmod	_	_
3	go	go	VERB	VB	_	0	root	_	_
3.1	went	go	VERB	VBD	_	_	_	3:conj	_
4	to	to	ADP	IN	_	5	case	_	_
5	New York	New York	PROPN	NNP	_	3	obl	_	SpaceAfter=No

"""


def numbers(text):
    return [float(number) for number in NUMBER.findall(text)]


def as_text(rows):
    return "".join(" ".join(row) + "\n" for row in rows)


@pytest.mark.parametrize(("model", "tolerance"), [("model", 2e-3), ("tiny.model.txt", 2e-6)])
def test_crf_tests_output(seqjax, model, tolerance):
    seqjax("learn -c 4 -e 1e-8 tiny.template tiny.data model")
    for flags in ("", "-v1", "-v2", "-n3", "-n2 -v1"):
        expected = Path(f"expected{flags.replace(' ', '')}.txt").read_text()
        found = seqjax(f"tag -m {model} {flags} tiny.test")
        assert NUMBER.sub("p", found) == NUMBER.sub("p", expected)
        assert numbers(found) == pytest.approx(numbers(expected), abs=tolerance)


def test_sources_and_destinations(seqjax):
    expected = Path("expected.txt").read_text()
    assert seqjax(TAG, Path("tiny.test").read_text()) == expected
    assert seqjax("tag tiny.test --model=tiny.model.txt tiny.test --output out") == ""
    assert Path("out").read_text() == 2 * expected
    assert seqjax(TAG, "") == ""
    seqjax(f"{TAG} -o out tiny.test absent", status=1)
    assert Path("out").read_text() == 2 * expected


def test_the_cost_factor_scales_the_weights(seqjax):
    truth = TextModel().distribution(TEST[1], factor=2.5)
    found = seqjax(f"{TAG} -c 2.5 -n 9", as_text(TEST[1]))
    assert numbers(found) == pytest.approx(list(truth.values()), abs=2e-6)


def test_the_confidence_is_the_marginal_of_the_label_shown(seqjax):
    rows, model = [["John", "NNP"], ["left", "VBD"]], TextModel()
    truth = model.distribution(rows)
    best = next(iter(truth))
    shown = [marginal(truth, t, label) for t, label in enumerate(best)]
    assert any(marginal(truth, t, y) > p + 0.01 for t, p in enumerate(shown) for y in model.labels)
    found = seqjax(f"{TAG} -v1", as_text(rows))
    assert tuple(re.findall(r"\t(\S+)/", found)) == best
    assert numbers(found) == pytest.approx([truth[best], *shown], abs=2e-6)


def test_constraints_forced_labels_and_spans(seqjax):
    assert seqjax(f"{TAG} --scheme bio", "York NNP\n") == "York\tNNP\tB-LOC\n\n"
    found = seqjax(f"{TAG} --forced", "York NNP O|B-PER\n\nYork NNP ?\n\nYork NNP O\n")
    assert found.split()[3::4] == ["B-PER", "I-LOC", "O"]
    rows = [["in", "IN"], ["New", "NNP"], ["York", "NNP"]]
    truth = TextModel().distribution(rows, is_bio)
    found = seqjax(f"{TAG} --spans --scheme BIO", "in IN\n\n" + as_text(rows))
    assert NUMBER.sub("p", found) == "1\t1\t3\tLOC\tp\tNew York\n"
    exact = sum(p for path, p in truth.items() if has_span(path, 1, 3, "LOC"))
    assert numbers(found) == pytest.approx([exact], abs=2e-6)


def test_an_unseen_gold_label_is_kept_and_missed(seqjax):
    output = seqjax(TAG, "-DOCSTART- -X- O\nin IN I-LST\n")
    assert output.endswith("\n\nin\tIN\tI-LST\tO\n\n")
    assert "1 tokens with 1 phrases; found: 0 phrases" in seqjax("eval", output)


def test_conllu_is_tagged_from_its_forms_and_written_back(seqjax):
    Path("gold.conllu").write_text(CONLLU)
    seqjax("learn gold.conllu model")
    word = re.compile(r"^(\d\t[^\t]+\t)[^\t]+\t(\w+)\t\w+", re.MULTILINE)
    found = seqjax("tag --conllu -m model", word.sub(r"\1_\t_\t_", CONLLU))
    assert found == word.sub(r"\1_\t\2\t_", CONLLU)
    assert "Input: 1 column(s)" in seqjax("inspect model")
    seqjax("learn --column xpos gold.conllu model")
    assert seqjax("tag --conllu -m model", CONLLU.replace("\tRB\t", "\tX\t")) == CONLLU


def test_segmentation(seqjax):
    seqjax("learn --segment - model", "我 喜欢 图书馆\n图书馆 喜欢 我\n\n你 喜欢 我\n")
    assert seqjax("tag -m model", "你喜欢图书馆\n\n喜 欢\n") == "你 喜欢 图书馆\n\n喜 欢\n"
    Path("gold.conllu").write_text(CONLLU.replace("New York", "York"))
    seqjax("learn --segment gold.conllu model")
    assert seqjax("tag -m model gold.conllu") == "Do n't go to York\n"


@pytest.mark.parametrize(
    ("encoding", "word"), [("latin-1", "é"), ("euc-jp", "太郎"), ("gbk", "馆")]
)
def test_encodings_and_odd_tokens_make_a_round_trip(seqjax, encoding, word):
    space = "\xa0" if encoding == "latin-1" else "\u3000"
    text = f"{word}\tB-{word}\n{space}\t:\n#\t#\n"
    Path("train").write_text(text, encoding)
    Path("template").write_text("U:%x[0,0] # the word\r\nB\r\n")
    assert re.search("line 1: .*--encoding", seqjax("learn template train model", status=1))
    seqjax(f"learn -t --encoding {encoding} template train model")
    for model in "model", "model.txt":
        found = seqjax(f"tag --encoding {encoding} -m {model}", text, encoding=encoding)
        assert found == re.sub(r"(\t.*)", r"\1\1", text) + "\n"


@pytest.mark.slow
def test_the_c_locale_and_a_pipe_that_stays_open(tmp_path):
    (folder := tmp_path / "größe").mkdir()
    (folder / "train").write_bytes("太郎 B-人名\nは O\n".encode())
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "seqjax"]
    subprocess.check_output([*command, "learn", folder / "train", folder / "model"], env=env)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": env, "bufsize": 0}
    with subprocess.Popen([*command, "tag", "-m", folder / "model"], **pipes) as process:
        deadline = threading.Timer(120, process.kill)
        deadline.start()
        answers = []
        for _ in range(2):
            process.stdin.write("太郎\nは\n\n".encode())
            answers.append(process.stdout.read(100).decode())
        deadline.cancel()
    assert (answers, process.returncode) == (["太郎\tB-人名\nは\tO\n\n"] * 2, 0)


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("tag -m absent", "", "absent: No such file"),
        ("tag -m tiny.data", "", "tiny.data is not"),
        ("tag -m binary", "", "truncated or damaged CRF++ model"),
        (TAG, "York\n", "line 1: 1 column(s) where the model reads 2"),
        (TAG, "a b\nc\n", "line 2: 1 column"),
        (f"{TAG} --forced", "a b O\n\na b X\n", "line 3: this sentence has the label 'X'"),
        (f"{TAG} --forced --scheme BIO", "a b I-LOC\n", "line 1: this sentence has no legal"),
        (f"{TAG} --scheme BMES", "", "not in the BMES scheme"),
        (f"{TAG} --spans -n 2", "", "drop -n and -v"),
        (f"{TAG} --conllu", CONLLU, "cannot tag CoNLL-U"),
        (f"{TAG} -o tiny.model.txt", "", "one of the inputs"),
        ("inspect tiny.data", "", "tiny.data is not"),
    ],
)
def test_mistakes_get_one_line(seqjax, arguments, text, message):
    Path("binary").write_bytes(bytes([100, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 240, 63]))
    assert message in seqjax(arguments, text, status=1)
