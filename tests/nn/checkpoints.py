"""Tiny random checkpoints, and what `transformers` computes from them.

`python -m tests.nn.checkpoints` rewrites them, and needs torch and transformers.
"""

import json
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "fixtures/checkpoints"
WINDOW = 24
SENTENCES = [["Ada", "visits", "Köln", "today", "!"], ["Go"], ["the", "cat's", "北", "2024"]]
LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def expected(kind):
    """Return the pieces, the last hidden states, the head's scores and each word's first piece."""
    return json.loads((FOLDER / kind / "expected.json").read_text("utf-8"))


def write(kind):
    import tokenizers
    import torch
    import transformers

    (folder := FOLDER / kind).mkdir(exist_ok=True)
    text = ["Ada Bob visits sees the cat Köln Rome today ! Go 's 2024"] * 2
    if kind == "bert":
        trained = tokenizers.BertWordPieceTokenizer(lowercase=False)
        trained.train_from_iterator(text, vocab_size=70)
        trained.save_model(str(folder))
        (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}\n')
    else:
        trained = tokenizers.ByteLevelBPETokenizer()
        special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        trained.train_from_iterator(text, vocab_size=285, special_tokens=special)
        trained.save_model(str(folder))
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=trained.get_vocab_size(),
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=WINDOW + 2 * (kind == "roberta"),
        id2label=dict(enumerate(LABELS)),
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForTokenClassification.from_config(config).eval()
    for weights in model.parameters():  # by default, biases are 0 and attention is nearly uniform
        weights.data += 0.4 * torch.randn_like(weights)
    model.save_pretrained(folder)

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, add_prefix_space=True)
    batch = tokenizer(SENTENCES, is_split_into_words=True, padding=True, return_tensors="pt")
    output = model(**batch, output_hidden_states=True)
    codes = {
        "ids": batch["input_ids"].tolist(),
        "mask": batch["attention_mask"].tolist(),
        "states": output.hidden_states[-1].double().round(decimals=6).tolist(),
        "scores": output.logits.double().round(decimals=6).tolist(),
        "first": [[*map(batch.word_ids(n).index, range(len(s)))] for n, s in enumerate(SENTENCES)],
    }
    (folder / "expected.json").write_text(json.dumps(codes) + "\n")


if __name__ == "__main__":
    write("bert")
    write("roberta")
