"""Small fits of each kind, for any share of their data.

`python -m tests.scale.jobs NAMES [COORDINATOR PROCESS]` prints their objectives as JSON.
"""

import functools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax

from seqjax import crf, hmm, scale
from seqjax.tagger import Tagger
from tests.crf.examples import K, random_features, random_model

RANDOM, LENGTHS = np.random.default_rng(0), [9, 1, 0, 14, 6, 3, 11] * 3
SIGNALS = [RANDOM.poisson(np.where(np.arange(n) % 6 < 3, 2, 9)) for n in LENGTHS]
HMM = hmm.HMM.from_probs([0.5, 0.5], [[0.7, 0.3], [0.4, 0.6]], hmm.Poisson([1.0, 5.0]))
FEATURES = [random_features(RANDOM, n) for n in LENGTHS]
TARGETS = [RANDOM.integers(K, size=n) for n in LENGTHS]
CRF = random_model(RANDOM)
WORDS = [[f"w{RANDOM.integers(30)}" for _ in range(n)] for n in LENGTHS]
TAGS = [["AB"[int(word[1:]) % 2] for word in words] for words in WORDS]
TAGS[-1][0], TAGS[-1][1] = "C", None  # a label and a doubt that only one process meets
ADAM = crf.Minibatch(optax.adam(optax.cosine_decay_schedule(0.2, 300)), batch_size=8)


@functools.cache  # each new encoder compiles again
def encoder_of(start, stop):
    from flax import nnx

    from seqjax import nn

    sizes = {"hidden_size": 2, "word_size": 4, "feature_size": 2, "character_size": 0}
    return nn.BiLSTM.for_corpus(
        WORDS[start:stop], num_layers=1, dropout=0, rngs=nnx.Rngs(0), **sizes
    )


def bilstm(part=slice(None), **options):
    from seqjax import nn

    encoder = encoder_of(part.start, part.stop)
    options = {"max_iter": 4, "batch_size": 16, "learning_rate": 0.1} | options
    return nn.Tagger.train(WORDS[part], TAGS[part], encoder=encoder, **options)


JOBS = {
    "hmm": lambda part: hmm.baum_welch(HMM, SIGNALS[part], max_iter=8, tol=0),
    "hmm of two": lambda part: hmm.baum_welch(HMM, SIGNALS[:2][part], max_iter=8, tol=0),
    "restarts": lambda part: hmm.fit(jax.random.key(0), SIGNALS[part], 2, hmm.Poisson, restarts=2),
    "crf": lambda part: crf.fit(CRF, FEATURES[part], TARGETS[part], tol=1e-7),
    "crf of two": lambda part: crf.fit(CRF, FEATURES[:2][part], TARGETS[:2][part], tol=1e-7),
    "adam": lambda part: crf.fit(CRF, FEATURES[part], TARGETS[part], trainer=ADAM, max_iter=150),
    "tagger": lambda part: Tagger.train(
        WORDS[part], TAGS[part], template="U:%x[0,0]\nB", min_count=3, tol=1e-7
    ),
    "bilstm": bilstm,
}


def start(*arguments, devices=1, **options):
    """Run Python as another process."""
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count={devices}"
    settings = {"XLA_FLAGS": flags, "JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_PLATFORMS": "cpu"}
    settings["PYTHONPATH"] = str(Path(__file__).parents[2])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | settings, **pipes, **options)


def finish(process, status=0):
    """Return what a process wrote: its output, or if it is meant to fail, its errors."""
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert bool(process.returncode) == bool(status), err
    return err if status else out


def loopback():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


if __name__ == "__main__":
    names, *cluster = sys.argv[1:]
    part = slice(None)
    if cluster:
        scale.join(cluster[0], num_processes=2, process_id=int(cluster[1]))
        part = slice(14, None) if int(cluster[1]) else slice(14)
    print(json.dumps({name: JOBS[name](part).objectives.tolist() for name in names.split(",")}))
