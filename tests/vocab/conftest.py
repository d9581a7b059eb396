import pytest

from hf_batching import VocabFileTokenizer


@pytest.fixture
def rows():
    return [{"lemma": "see", "form": "saw", "features": "V;PST"}, {"lemma": "go", "form": "goes", "features": "V;3;SG"}]


@pytest.fixture
def tok(rows):
    return VocabFileTokenizer.from_dataset(rows)
