"""The manual's Python blocks run, each page in one namespace and an empty folder.

The recipes have tests of their own.
"""

import json
import re
import sys
import types
from pathlib import Path

import jax
import pytest

from seqjax import storage
from tests.scale.jobs import finish, loopback, start

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "experiments/README.md"]
PAGES += sorted(ROOT.glob("notebooks/*.ipynb"))
TINY = (ROOT / "tests/fixtures/checkpoints/bert").as_posix()  # in place of a download


def blocks(page):
    text = page.read_text("utf-8")
    text = re.sub(r'(?<=from_pretrained\(")[^"]+', lambda _: TINY, text)
    if page.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        yield from ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    for found in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        yield "\n" * text.count("\n", 0, found.start(1)) + found[1]  # errors name the page's line


def case(page):
    is_story = page.suffix == ".ipynb"  # each is a small study
    is_neural = any(re.search(r"import .*\bnnx?\b", block) for block in blocks(page))
    marks = [pytest.mark.study] * is_story + [pytest.mark.flax] * is_neural
    marks += [pytest.mark.slow] * (page.name != "README.md")
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", [case(x) for x in PAGES if any(blocks(x)) and x.stem != "recipes"])
def test_code_blocks_run(page, tmp_path, monkeypatch, request):
    if any("fetch(" in block for block in blocks(page)):
        request.getfixturevalue("data_dir")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
    with jax.numpy_rank_promotion("allow"):
        for block in blocks(page):
            exec(compile(block, str(page), "exec"), vars(module))


@pytest.mark.slow
def test_the_block_that_joins_a_cluster_runs_in_a_cluster_of_one(tmp_path, monkeypatch):
    [block] = re.findall(r"```py\n(.*?)```", (ROOT / "docs/scale.md").read_text("utf-8"), re.DOTALL)
    block, count = re.subn(
        '"node0:7000", num_processes=8', f"{loopback()!r}, num_processes=1", block
    )
    assert count == 1
    setting = "import jax\nfrom seqjax import hmm, scale, storage\n"
    setting += "rank, load_part = 0, lambda _: jax.random.normal(jax.random.key(0), (50,))\n"
    monkeypatch.chdir(tmp_path)
    finish(start("-c", setting + block))
    assert storage.load("model").num_states == 5


def test_links_lead_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!http)([\w./-]+)[#)]", page.read_text("utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
