"""Neural CRFs on Flax NNX. An encoder is one more way to make a `Chain`."""

import jax

try:
    import flax.nnx  # noqa: F401
except (ImportError, AttributeError) as error:  # Flax uses JAX's internals, so it can lag behind
    raise ImportError(
        f"seqjax.nn needs a Flax that works with JAX {jax.__version__}, and this one cannot be "
        f"imported; run: pip install --upgrade flax, or failing that, "
        f"pip install 'jax<{jax.__version__}'"
    ) from error

from seqjax.nn.bert import Bert
from seqjax.nn.bilstm import BiLSTM
from seqjax.nn.layer import CRF
from seqjax.nn.tagger import Tagger
from seqjax.storage.pickles import answer_to_old_names

__all__ = ["CRF", "Bert", "BiLSTM", "Tagger"]

answer_to_old_names(__name__)
