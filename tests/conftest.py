import json
from pathlib import Path

import pytest
import torch

from tests.small_pools import shrink
from tests.support import prose

# A loader that is collected as garbage can no longer tell its persistent workers to stop, and waits this long for each.
torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL = 0.2


@pytest.fixture
def small_pools(monkeypatch):
    shrink(monkeypatch.setattr)


@pytest.fixture
def corpus(tokenizer):
    """A tokenizer folder, and the same documents as text and as JSON Lines. One is long."""
    tokenizer.save_pretrained("tokenizer")
    texts = [*prose(600)["text"], *prose(1, 1, (2000, 2000))["text"], *prose(100, 2)["text"]]
    Path("corpus.txt").write_text("\n\n".join(texts))
    Path("corpus.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
