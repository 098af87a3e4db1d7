import functools
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pooch
import pytest

from experiments import datasets

NAME, CONTENT = "series/counts.txt", b"13 14 8\n"


@pytest.fixture
def served(tmp_path):
    path = tmp_path / "site/owner/project/abc123/data/original.txt"
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    return path


@pytest.fixture
def fetch(served, tmp_path, monkeypatch):
    monkeypatch.delenv("SEQJAX_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    digest, sources = hashlib.sha256(CONTENT).hexdigest(), tmp_path / "SOURCES.tsv"
    sources.write_text(
        "file\tsha256\trepository\tcommit\tpath\n"
        f"{NAME}\t{digest}\towner/project\tabc123\tdata/original.txt\n"
    )
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield functools.partial(datasets.fetch, sources=sources, server=address)
        server.shutdown()


def test_a_file_is_downloaded_once(fetch, served):
    assert fetch(NAME).read_bytes() == CONTENT
    served.unlink()
    assert fetch(NAME).read_bytes() == CONTENT


def test_a_changed_file_is_refused_and_not_kept(fetch, served, tmp_path):
    served.write_bytes(b"something else")
    with pytest.raises(ValueError, match="SHA256"):
        fetch(NAME)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_local_folder_takes_the_place_of_the_download(fetch, tmp_path, monkeypatch):
    monkeypatch.setenv("SEQJAX_DATA", str(tmp_path))
    with pytest.raises(SystemExit, match=r"counts\.txt is missing"):
        fetch(NAME)
    (tmp_path / "series").mkdir()
    (tmp_path / NAME).write_bytes(CONTENT)
    assert fetch(NAME) == tmp_path / NAME
