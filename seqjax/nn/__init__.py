"""Neural CRFs on Flax NNX. An encoder is one more way to make a `Chain`."""

import jax

try:
    import flax.nnx  # noqa: F401
except (ImportError, AttributeError) as error:  # it uses JAX's internals, so it can lag a release
    raise ImportError(
        f"seqjax.nn cannot import Flax under JAX {jax.__version__}; "
        f"run: pip install --upgrade flax 'jax<{jax.__version__}'"
    ) from error

from seqjax.nn.bert import Bert
from seqjax.nn.bilstm import BiLSTM
from seqjax.nn.layer import CRF
from seqjax.nn.tagger import Tagger

__all__ = ["CRF", "Bert", "BiLSTM", "Tagger"]
