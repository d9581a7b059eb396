import pytest

from hf_batching.corpus import parts, plaintext, reader


@pytest.fixture
def small_pools(monkeypatch):
    """Pools of 16 KB, so that a small corpus has many, and long documents span several."""
    for module in (parts, plaintext, reader):
        for name, size in {"POOL_BYTES": 16_000, "PART_BYTES": 4_000, "LONG_BYTES": 6_000}.items():
            if hasattr(module, name):
                monkeypatch.setattr(module, name, size)
