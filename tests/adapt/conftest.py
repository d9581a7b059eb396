import random
from pathlib import Path

import pytest
from transformers import BertForPreTraining

from tests.support import tiny_config


@pytest.fixture(autouse=True)
def inputs(tokenizer):
    """A model with dropout, and a corpus of few words."""
    draw = random.Random(0)
    words = ["the", "cat", "sat", "it", "ran", "dog", "cats", "hi"]
    texts = ("\n".join(" ".join(draw.choices(words, k=9)) + "." for _ in range(6)) for _ in range(150))
    Path("corpus.txt").write_text("\n\n".join(texts))
    BertForPreTraining(tiny_config(tokenizer, max_position_embeddings=48)).save_pretrained("model")
    tokenizer.save_pretrained("model")
