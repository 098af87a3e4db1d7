"""The package as a whole: its layers, what importing it does, and its public names."""

import ast
import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import seqjax

ROOT = Path(seqjax.__file__).parent
LAYERS = [
    ("pytrees",),
    ("runtime",),
    ("checks",),
    ("storage", "scale"),
    ("semirings",),
    ("data",),
    ("batching",),
    ("optimize",),
    ("chain",),
    ("losses", "beam", "graph"),
    ("structures",),
    ("hmm",),
    ("crf", "estimators"),
    ("registry",),
    ("tagger",),
    ("nn",),
    ("testing", "plot"),
    ("cli",),
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_a_package_imports_only_lower_layers():
    wrong = []
    for path in ROOT.rglob("*.py"):
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        if own.startswith("__") or "migrations" in path.parts:  # they rebuild what was stored
            continue
        for name in imports(path):
            if name[0] == "seqjax" and name[1:] and name[1] != own:
                other = name[1] if name[1] in LEVEL else "chain"  # the top-level names are its
                if LEVEL[other] >= LEVEL[own]:
                    wrong.append(f"{path.relative_to(ROOT)} imports {other}")
            elif own == "data" and name[0] == "jax":
                wrong.append(f"{path.relative_to(ROOT)} imports JAX")
    assert not wrong


def users_of(name):
    files = (path for path in ROOT.rglob("*.py") if re.search(name, path.read_text("utf-8")))
    return {path.relative_to(ROOT).as_posix() for path in files}


def test_only_the_batching_layer_and_the_loop_know_of_processes():
    assert {name.partition("/")[0] for name in users_of(r"import processes")} == {
        "batching",
        "optimize",
    }


def test_only_the_dynamics_tell_the_kinds_of_hmm_apart():
    users = users_of(
        r"(input_weights|initial_weights|log_durations|log_intensities) is (not )?None"
    )
    assert {name for name in users if not name.startswith("hmm/dynamics/")} == {"hmm/model.py"}


def test_the_neural_tagger_uses_only_the_tagger_and_its_model():
    used = {
        name[2]
        for path in (ROOT / "nn").glob("*.py")
        for name in imports(path)
        if name[1:2] == ["tagger"] and name[2:]
    }
    assert used == {"model"}


def test_compiling_is_the_only_caller_of_jit():
    # The sum over processes needs a sharding.
    calls = r"(?m)^(?! *>>>).*(jax\.jit[(,]|@jax\.jit|^ +jax\.jit,)"
    others = {name for name in users_of(calls) if not name.startswith("runtime/compiling/")}
    assert others == {"scale/processes.py"}


def test_only_the_runtime_uses_the_internals_of_jax():
    assert users_of(r"jax\.(_src|core|extend|experimental|interpreters)\b") == {
        "runtime/internals.py"
    }


def test_importing_has_no_side_effects():
    script = f"""
import sys, jax
settings = dict(jax.config.values)
import seqjax
for name in {[name for name in LEVEL if name not in ("cli", "nn", "plot")]} + seqjax.__all__:
    getattr(seqjax, name, None) or __import__("seqjax." + name)
from jax._src import xla_bridge
print({{"flax", "matplotlib"}} & set(sys.modules), xla_bridge.backends_are_initialized())
print(all(jax.config.values[name] == value for name, value in settings.items()))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["set()", "False", "True"], done.stderr


def test_a_flax_that_cannot_be_imported_gets_a_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "flax.nnx", None)
    with pytest.raises(ImportError, match=r"needs a Flax that works.*pip install --upgrade flax"):
        runpy.run_path(ROOT / "nn/__init__.py")


@pytest.mark.parametrize("package", ["", *seqjax._PACKAGES])
def test_public_names_exist_and_are_documented(package):
    module = importlib.import_module(f"seqjax.{package}".rstrip("."))
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []
