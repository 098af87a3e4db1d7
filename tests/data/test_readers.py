import gzip
import io
import subprocess
import sys

import pytest

from seqjax.data import read_columns, read_conllu, read_words
from seqjax.data.lines import MAX_LINE_LENGTH

CLEAN = "John N B-PER\nruns V O\n\n# S O\n. P O\n"
ROWS = [[["John", "N", "B-PER"], ["runs", "V", "O"]], [["#", "S", "O"], [".", "P", "O"]]]

CONLLU = """\
# sent_id = 1
1-2\tdel\t_\t_\t_\t_\t_\t_\t_\t_
1\tde\tde\tADP\t_\t_\t3\tcase\t_\t_
2\tel\tel\tDET\t_\t_\t3\tdet\t_\t_
2.1\tva\t_\tVERB\t_\t_\t_\t_\t0:root\t_
3\t10 000\t_\tNUM\t_\t_\t0\troot\t_\tSpaceAfter=No

# a block of comments alone

1\t#\t#\tSYM\t_\t_\t0\troot\t_\t_

# the end

"""


@pytest.fixture
def write(tmp_path):
    def write(content, name="corpus.txt"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def rows(path, **options):
    return [sentence.rows for sentence in read_columns(path, **options)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n\n", "\n\t\n"),
        CLEAN.replace("\n\n", "\n   \n"),
        "\n\n" + CLEAN.replace("\n\n", "\n\n\n\n") + "\n\n",
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "   ").replace("\n", " \n "),
        "-DOCSTART- -X- O\n\n" + CLEAN,
        "-DOCSTART-\n" + CLEAN.replace("\n\n", "\n-DOCSTART- -X- -X- O\n"),
    ],
)
def test_layouts_give_the_same_sentences(write, text):
    assert rows(write(text)) == ROWS


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(" ", "\t\t").replace("\n", "\t\n"),
        CLEAN.replace(" O", "\tO").replace(" B", "\tB"),
        CLEAN.replace("John N", "John\tN"),
        CLEAN.replace("runs V", "runs\tV"),
        CLEAN.replace("John N B", "John\tN\tB"),
    ],
)
def test_mixed_separators_are_refused_or_read_as_crfpp_reads_them(write, text):
    with pytest.raises(ValueError, match=r"line \d.*(--separator space|empty)"):
        rows(write(text))
    assert rows(write(text), separator="space") == ROWS


def test_gzip(write):
    packed = gzip.compress(CLEAN.encode())
    assert rows(write(packed, "a.txt.gz")) == ROWS
    for damaged in packed[:-12], CLEAN:
        with pytest.raises(ValueError, match=r"a\.gz, line \d: damaged gzip"):
            rows(write(damaged, "a.gz"))


def test_sentences_know_their_line_and_document(write):
    sentences = list(read_columns(write("a O\n\n-DOCSTART- O\n\nb O\n\nc O\n")))
    assert [(s.line, s.starts_document) for s in sentences] == [(1, False), (5, True), (7, False)]


@pytest.mark.parametrize("token", ["\u3000", "\xa0", "\u2028", "\x85", "\x0c", "\ufeff", "#"])
def test_only_ascii_blanks_separate(write, token):
    assert rows(write(f"a :\n{token} #\n")) == [[["a", ":"], [token, "#"]]]


@pytest.mark.parametrize(
    "tokens",
    [["New York", "Rome"], ["in", "New York"], ["a b", "c d", "e f", "g"]],
)
def test_tokens_with_spaces_are_read_by_tabs(write, tokens):
    text = "\n".join(f"{token}\tX\n" for token in tokens)
    assert rows(write(text)) == [[[token, "X"]] for token in tokens]


@pytest.mark.parametrize(
    "text", ["a N O\n\nb O\n", "a O\nb O\nc N O\n", "a\tO\nb c\tO\nNew York\n", "a\tO\n\nb\t\n"]
)
def test_ragged_row(write, text):
    with pytest.raises(ValueError, match=r"corpus\.txt, line 3(: \d column|, column 1)"):
        rows(write(text))


@pytest.mark.parametrize("read", [read_columns, read_conllu, read_words])
def test_empty_corpus(write, read):
    with pytest.raises(ValueError, match=r"corpus\.txt has no"):
        list(read(write("\n \n")))
    assert not list(read(write(""), allow_empty=True))


@pytest.mark.parametrize(
    ("encoding", "word"), [("latin-1", "größe"), ("euc-jp", "東京"), ("gbk", "北京")]
)
def test_encodings(write, encoding, word):
    path = write(("a O\n" * 5000 + f"{word} O\n").encode(encoding))
    assert rows(path, encoding=encoding)[0][-1] == [word, "O"]
    with pytest.raises(ValueError, match=r"corpus\.txt, line 5001: .*--encoding"):
        rows(path)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_utf_16_needs_its_name(write, encoding):
    path = write(CLEAN.encode(encoding))
    assert rows(path, encoding=encoding) == ROWS
    with pytest.raises(ValueError, match=r"line 1: .*--encoding"):
        rows(path)


def test_unknown_encoding(write):
    with pytest.raises(ValueError, match="unknown encoding 'utf-9'"):
        rows(write(CLEAN), encoding="utf-9")


def test_line_limit(write):
    assert rows(write("a" * MAX_LINE_LENGTH + "\n"))
    with pytest.raises(ValueError, match="line 2: longer than the limit of 1,000,000"):
        rows(write("a\n" + "a" * (MAX_LINE_LENGTH + 1)))


def test_standard_input_is_streamed_and_left_open(monkeypatch):
    stream = io.BytesIO((CLEAN + "\n").encode() * 10_000)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    sentences = read_columns("-")
    assert next(sentences)[:2] == (ROWS[0], "<stdin>")
    sentences.close()
    assert stream.tell() < 20_000


def test_conllu_tags_words_and_keeps_the_rest(write):
    sentences = list(read_conllu(write(CONLLU)))
    assert [s.column("form") for s in sentences] == [["de", "el", "10 000"], ["#"], []]
    expected = CONLLU
    for tag in "ADP", "DET", "NUM", "SYM":
        expected = expected.replace(tag, "X")
    assert "".join(s.with_column("UPOS", ["X"] * len(s.rows)) for s in sentences) == expected


def test_conllu_mistakes(write):
    with pytest.raises(ValueError, match=r"corpus\.txt, line 4: 9 tab-separated"):
        list(read_conllu(write(CONLLU.replace("el\tel", "el el"))))
    with pytest.raises(ValueError, match="line 8: ID '1' where 4"):
        list(read_conllu(write(CONLLU.replace("\n\n", "\n"))))
    sentence = next(read_conllu(write(CONLLU)))
    with pytest.raises(ValueError, match=r"line 1: .* 3 words but 1 values"):
        sentence.with_column("UPOS", ["X"])
    with pytest.raises(ValueError, match="no field 'POS'"):
        sentence.column("POS")


def test_words(write):
    assert list(read_words(write("我  喜欢\u3000书\n\n好\n"))) == [["我", "喜欢", "书"], [], ["好"]]


def test_the_readers_do_not_import_jax():
    code = "import sys, seqjax.data; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_real_corpora(data_dir):
    assert len(rows(data_dir / "conll2000/train.txt")) == 8936
    assert len(rows(data_dir / "wnut17/wnut17train.conll")) == 3394
    path = data_dir / "ud_english_ewt/en_ewt-ud-test.conllu"
    text = "".join(s.with_column("UPOS", s.column("UPOS")) for s in read_conllu(path))
    assert text.encode() == path.read_bytes()
