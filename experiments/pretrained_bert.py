"""Real checkpoints beside `transformers`, on sentences of WNUT-17's development file.

Run `python -m experiments.pretrained_bert`, which needs the `bench` extra and downloads 1 GB.
"""

import jax
import numpy as np
import torch
import transformers

from experiments.corpora import columns
from experiments.neural import count_illegal
from seqjax import nn

ENCODERS = "sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base"
TAGGER = "dslim/bert-base-NER"


def their_inputs(name: str, sentences: list[list[str]]) -> tuple[dict, list[list[int | None]]]:
    """Return their tokenizer's batch, and each word's first piece if it has one."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    batch = tokenizer(sentences, is_split_into_words=True, padding=True, return_tensors="pt")
    spans = [[batch.word_to_tokens(n, w) for w in range(len(s))] for n, s in enumerate(sentences)]
    return batch, [[span and span.start for span in row] for row in spans]


def compare_states(name: str, sentences: list[list[str]]) -> None:
    """Print the largest difference in the last layer, from their pieces and from our own."""
    encoder, (batch, firsts) = nn.Bert.from_pretrained(name), their_inputs(name, sentences)
    theirs = transformers.AutoModel.from_pretrained(name)(**batch).last_hidden_state.numpy()
    ids, mask = batch["input_ids"].numpy(), batch["attention_mask"].numpy() > 0
    pieces = np.abs(jax.jit(nn.Bert.hidden_states)(encoder, ids, mask) - theirs)[mask].max()
    ours = np.asarray(jax.jit(nn.Bert.__call__)(encoder, encoder.prepare(sentences)[0]))
    words = max(
        np.abs(ours[n, : len(first)] - theirs[n, first]).max()
        for n, first in enumerate(firsts)
        if None not in first  # they drop a word with no piece, and we do not
    )
    print(f"{name}: states differ by {pieces:.1e} on {mask.sum()} pieces, {words:.1e} on words")


def compare_tagger(sentences: list[list[str]], corpus: list[list[str]]) -> None:
    """Print the largest difference in the head's scores, and what the BIO rules change."""
    tagger, (batch, firsts) = nn.Tagger.from_pretrained(TAGGER), their_inputs(TAGGER, sentences)
    peer = transformers.AutoModelForTokenClassification.from_pretrained(TAGGER)
    theirs = peer(**batch).logits.log_softmax(-1).numpy()
    error = max(
        np.abs(np.log(table) - theirs[n, first]).max()
        for n, (table, first) in enumerate(zip(tagger.marginals(sentences), firsts, strict=True))
        if None not in first
    )
    print(f"{TAGGER}: log-probabilities differ by {error:.1e}")
    free, held = (count_illegal(tagger.tag(corpus, scheme=scheme)) for scheme in (None, "BIO"))
    print(f"Illegal transitions in {len(corpus):,} sentences: {free}; under BIO rules, {held}")


@torch.no_grad()
def main() -> None:
    """Print each comparison."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    corpus = [[row[0] for row in s] for s in columns("wnut17/emerging.dev.conll").sentences]
    for name in *ENCODERS, TAGGER:
        compare_states(name, corpus[:32])
    compare_tagger(corpus[:32], corpus)


if __name__ == "__main__":
    main()
