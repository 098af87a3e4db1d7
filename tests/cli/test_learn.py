import itertools
import re
from pathlib import Path

import pytest

from seqjax.cli import learn_log
from seqjax.tagger import Tagger
from tests.tagger.reference import LABELS, SENTENCES, TextModel

TINY = "tiny.template tiny.data model"
LINE = r"iter=\d+ terr=[01]\.\d{5} serr=[01]\.\d{5} act=\d+ obj=\d+\.\d{5} diff=\d+\.\d{5}"

OLD = "version: 100\ncost-factor: 1\n"  # the start of a model


def logged(output, name="obj"):
    return [float(value) for value in re.findall(rf"\b{name}=(\S+)", output)]


@pytest.mark.parametrize(
    ("flags", "weights", "optimum"),
    [
        ("-c 4 -e 1e-8 -t", 280, 4.44301),
        ("--cost=4 --freq=2 --eta=1e-8 --textmodel -p2", 115, 7.48864),
    ],
)
@pytest.mark.slow
def test_crf_learns_optimum(seqjax, flags, weights, optimum):
    output = seqjax(f"learn {flags} {TINY}")
    assert re.search(rf"Number of features: +{weights}\n", output)
    assert len(re.findall(f"^{LINE}$", output, re.MULTILINE)) == len(logged(output))
    first, *_, last = logged(output)
    assert (first, last) == pytest.approx((22.53213, optimum), abs=2e-5)
    assert TextModel("model.txt").objective(l2=1 / 4) == pytest.approx(last, abs=2e-5)


def test_the_default_stop_is_three_small_changes(seqjax):
    values = logged(seqjax("learn tiny.template -t tiny.data model"))
    small = [abs(a - b) / a < 1e-4 for a, b in itertools.pairwise(values)]
    assert small[-4:] == [False, True, True, True]
    assert TextModel("model.txt").objective(l2=1) == pytest.approx(values[-1], abs=2e-5)


def test_the_last_line_describes_the_saved_model(seqjax):
    output = seqjax(f"learn -m 1 -f 2 -t --held-out tiny.data {TINY}")
    model = TextModel("model.txt")
    assert logged(output, "iter") == [0, 1]
    assert logged(output)[-1] == pytest.approx(model.objective(l2=1), abs=2e-5)
    tagged = seqjax("tag -m model tiny.data").strip().split("\n\n")
    best = [tuple(line.split()[-1] for line in rows.splitlines()) for rows in tagged]
    for labels, probs in zip(best, map(model.distribution, SENTENCES), strict=True):
        assert probs[labels] == pytest.approx(max(probs.values()), rel=1e-6)  # two of them tie
    wrong = [[a != b for a, b in zip(*p, strict=True)] for p in zip(best, LABELS, strict=True)]
    assert logged(output, "terr")[-1] == round(sum(map(sum, wrong)) / 14, 5) > 0
    assert logged(output, "serr")[-1] == sum(map(any, wrong)) / 4
    report = seqjax("eval", seqjax("tag -m model tiny.data"))
    scores = re.search(r"accuracy: +(\S+)%.*FB1: +(\S+)", report).groups()
    assert "heldout_acc={} heldout_f1={}\n\n".format(*scores) in output


@pytest.mark.parametrize(("flag", "l1", "l2"), [("", 0.25, 0), ("--l1-ratio 0.8", 0.2, 0.05)])
def test_l1_gives_zeros_and_a_smaller_file(seqjax, flag, l1, l2):
    seqjax("learn -c 4 tiny.template tiny.data dense")
    output = seqjax(f"learn -a CRF-L1 -c 4 -t {flag} {TINY}")
    model = TextModel("model.txt")
    assert logged(output)[-1] == pytest.approx(model.objective(l1=l1, l2=l2), abs=2e-5)
    assert logged(output, "act")[-1] == sum(map(bool, model.weights)) < 40
    assert Path("model").stat().st_size < Path("dense").stat().st_size - 240 * 4


@pytest.mark.parametrize(
    "name", ["SGD", "adam", "IIS", "PERCEPTRON", "MIRA", "SVM", "MEMM", "LOGISTIC"]
)
@pytest.mark.slow
def test_every_algorithm_learns_the_corpus(seqjax, name):
    output = seqjax(f"learn -a {name} -c 4 -m 60 {TINY}")
    found = itertools.chain(*Tagger.load("model").tag(SENTENCES))
    wrong = sum(a != b for a, b in zip(found, itertools.chain(*LABELS), strict=True))
    assert logged(output, "terr")[-1] == round(wrong / 14, 5)
    assert wrong <= (name == "PERCEPTRON")  # it settles for a tie, which its average then loses
    kind = {"MEMM": "MEMM", "LOGISTIC": "per-token classifier"}.get(name, "CRF")
    assert seqjax("inspect model").startswith(f"Model: {kind}\n")


def test_a_warm_start_from_crfpps_model(seqjax):
    output = seqjax("learn -c 4 --warm-start tiny.model.txt tiny.data model")
    assert logged(output)[0] == pytest.approx(4.44301, abs=2e-5)
    seqjax("learn -c 4 --warm-start model - model", "Acme NNP B-ORG\n\n" * 3)
    assert seqjax("tag -m model", "Acme NNP\n") == "Acme\tNNP\tB-ORG\n\n"


def test_partly_labelled_files(seqjax):
    text = Path("tiny.data").read_text().replace("IN O", "IN ?").replace("SYM O", "SYM O|B-LOC")
    assert logged(seqjax("learn --partial -c 4 tiny.template - model", text))[-1] < 4.44
    assert Tagger.load("model").labels == ("B-LOC", "B-PER", "I-LOC", "I-PER", "O")
    error = seqjax("learn --partial -a MIRA tiny.template - model", text, status=1)
    assert "needs every label" in error


@pytest.mark.slow
def test_builtin_features_and_gazetteers(seqjax):
    Path("towns.txt").write_text("New York\n\nLondon\nParis\nLe Havre\n")
    assert re.search(r"C: +4\n", seqjax("learn --gazetteer towns.txt tiny.data model"))
    Path("towns.txt").unlink()
    assert "Gazetteer towns: 4 entries" in seqjax("inspect model")
    listed, unlisted = (
        seqjax("tag -m model -v2", f"Le NNP\n{w} NNP\n") for w in ("Havre", "Havra")
    )
    inside = [float(re.findall(r"I-LOC/(\S+)", output)[-1]) for output in (listed, unlisted)]
    assert inside[0] > 1.2 * inside[1]
    seqjax("learn --top-features 7 -m 2 tiny.data model")
    assert len(Tagger.load("model").state_features) == 7


def test_an_interrupted_run_leaves_the_old_model(seqjax, monkeypatch):
    def interrupt(log, step):
        if step.iteration == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(learn_log.Report, "__call__", interrupt)
    Path("model").write_text(OLD)
    before = set(Path().iterdir())
    assert "interrupted" in seqjax(f"learn -t {TINY}", status=130)
    assert (Path("model").read_text(), set(Path().iterdir())) == (OLD, before)


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("model", "", r"expected \[TEMPLATE\] TRAIN MODEL"),
        ("tiny.template model", "", "is a template"),
        ("absent model", "", "absent: No such file"),
        ("tiny.data absent/model", "", "cannot write absent/model"),
        ("tiny.data tiny.data", "", "one of the inputs"),
        ("- model", "\n", "<stdin> has no tokens"),
        ("- model", "a\n", "line 1: one column only"),
        ("- model", "a X\nb c X\n", "line 2: 3 column"),
        ("tiny.template - model", "a X\n", "tiny.template, line 4: .* is the label"),
        ("tiny.data tiny.data model", "", "tiny.data, line 1: .* is not a template"),
        ("-t tiny.data model", "", "give a TEMPLATE"),
        (f"--held-out - {TINY}", "a X\n", "<stdin>, line 1: 1 column"),
        (f"--max-weights 279 {TINY}", "", "280 weights.*raise --max-weights"),
        (f"--l1-ratio 0.5 {TINY}", "", "goes with -a CRF-L1"),
        (f"--column XPOS {TINY}", "", "pass --conllu"),
        (f"-a SGD --learning-rate 1e30 -c 4 -m 60 {TINY}", "", "lower the learning rate"),
    ],
)
def test_mistakes_get_one_line_and_leave_the_old_model(seqjax, arguments, text, message):
    Path("model").write_text(OLD)
    assert re.search(message, seqjax(f"learn {arguments}", text, status=1))
    assert Path("model").read_text() == OLD


@pytest.mark.parametrize("flag", ["-c 0", "-c nan", "-f 1.5", "-e -1", "-a ANNEAL", "--fast"])
def test_bad_flags(seqjax, flag):
    assert flag.split()[0] in seqjax(f"learn {flag} {TINY}", status=2)


def test_a_checkpoint_resumes_and_belongs_to_its_options(seqjax):
    command = "learn --checkpoint saved --on-disk . tiny.template tiny.data"
    seqjax(f"{command} -m 3 first")
    assert re.match(r"Resuming from saved\n[^=]*iter=3 ", seqjax(f"{command} resumed"))
    assert seqjax(f"{command} again").count("obj=") == 1
    seqjax("learn tiny.template tiny.data whole")
    assert Path("resumed").read_bytes() == Path("whole").read_bytes()
    assert "with -c 1 rather than 2" in seqjax(f"{command} -c 2 model", status=1)
    assert "is the model" in seqjax(f"{command} saved", status=1)
    assert "needs the whole corpus" in seqjax(f"{command} -a MIRA model", status=1)
    assert "one of the inputs" in seqjax("learn --checkpoint tiny.data tiny.data m", status=1)
    assert "pass --distributed" in seqjax("learn part{process} model", status=1)
    assert "cannot write no/c" in seqjax("learn --checkpoint no/c tiny.data model", status=1)
