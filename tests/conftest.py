"""Fixtures import what they need, or the process that only hands the tests out would keep them waiting for torch."""

import json
from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    """Run each published tokenizer's tests together, so that one process loads it and its engine stays in the cache."""
    from tests.support import ALBERT, BERT, MODERNBERT, ROBERTA, XLMR

    names = [XLMR, ROBERTA, MODERNBERT, ALBERT, BERT]

    def place(item):
        name = item.callspec.params.get("name") if hasattr(item, "callspec") else None
        return names.index(name) if name in names else len(names)

    items.sort(key=place)


@pytest.fixture(scope="session", autouse=True)
def _short_waits_for_workers():
    """A loader that is collected as garbage can no longer tell its persistent workers to stop, and waits for each."""
    import torch

    torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL = 0.2


@pytest.fixture
def small_pools(monkeypatch):
    from tests.small_pools import shrink

    shrink(monkeypatch.setattr)


@pytest.fixture
def corpus(tokenizer):
    """A tokenizer folder, and the same documents as text and as JSON Lines. One is long."""
    from tests.support import prose

    tokenizer.save_pretrained("tokenizer")
    texts = [*prose(600)["text"], *prose(1, 1, (2000, 2000))["text"], *prose(100, 2)["text"]]
    Path("corpus.txt").write_text("\n\n".join(texts))
    Path("corpus.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
