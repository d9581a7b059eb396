import os
import re
from pathlib import Path

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer, MarianConfig

from hf_batching import VocabFileTokenizer, read_inflections
from tests.mock_hub import mock_hub
from tests.support import python, shared

FILES = {"README.md", "tokenization_vocab_file.py", "tokenizer_config.json", "vocab-input", "vocab-output"}
FILES |= {f"{side}/{name}.json" for side in ("source", "target") for name in ("tokenizer", "tokenizer_config")}

WITHOUT_THE_PACKAGE = """
import sys
sys.modules["hf_batching"] = None
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained("me/repo", trust_remote_code=True)
for folder in ("copy", "checkpoint"):
    tokenizer.save_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    print(tokenizer("see", "V;PST", text_target="saw").labels)
print(AutoTokenizer.from_pretrained("me/repo", subfolder="target")("saw").input_ids)
"""

WITH_THE_PACKAGE = """
from hf_batching import VocabFileTokenizer
tokenizer = VocabFileTokenizer.from_pretrained("saved")
tokenizer.push_to_hub("me/repo")
print(VocabFileTokenizer.from_pretrained("me/repo").target_vocab_size)
from huggingface_hub import hf_hub_download, upload_file
print(open(hf_hub_download("me/repo", "README.md")).read() == open("saved/README.md").read())
upload_file(path_or_fileobj=b"My model", path_in_repo="README.md", repo_id="me/repo")
tokenizer.save_pretrained("again", push_to_hub=True, repo_id="me/repo")
"""


def names(folder):
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()}


def test_push_then_load_where_the_package_is_absent(tok):
    tok.save_pretrained("saved")
    MarianConfig().save_pretrained("checkpoint")
    with mock_hub() as (address, files):
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": address, "HF_HOME": os.path.abspath("home"), "HF_HUB_DISABLE_XET": "1"}
        assert python("-c", WITH_THE_PACKAGE, env=env).split() == ["10", "True"]
        assert set(files) == FILES and files["README.md"] == b"My model"
        assert python("-c", WITHOUT_THE_PACKAGE, env=env).splitlines() == ["[4, 8, 9, 2]"] * 3
    assert names("copy") == FILES == names("checkpoint") - {"config.json"}


def test_a_card_is_kept_and_saved_code_is_not_run(tok):
    Path("saved").mkdir()
    Path("saved/README.md").write_text("mine")
    tok.save_pretrained("saved")
    Path("saved/tokenization_vocab_file.py").write_text("raise SystemExit")
    assert VocabFileTokenizer.from_pretrained("saved").source_to_target == tok.source_to_target
    assert Path("saved/README.md").read_text() == "mine"
    assert os.getcwd() not in Path("saved/tokenizer_config.json").read_text()


def test_the_root_never_loads_as_a_one_sided_tokenizer(tok):
    tok.save_pretrained("saved")
    with pytest.raises(ValueError, match=r"trust_remote_code|sentencepiece"):
        AutoTokenizer.from_pretrained("saved", trust_remote_code=False)
    Path("saved/tokenizer.json").write_text("{}")
    with pytest.raises(ValueError, match="another tokenizer"):
        tok.save_pretrained("saved")


def test_the_cards_code_runs(tok):
    tok.save_pretrained("saved")
    code = "".join(re.findall(r"```python\n(.*?)```", Path("saved/README.md").read_text(), re.DOTALL))
    env = {**os.environ, "HF_MODULES_CACHE": os.path.abspath("modules")}
    assert python("-c", f"REPO = 'saved'\n{code}print(encoded.labels)", env=env).strip() == "[4, 8, 9, 2]"


@pytest.mark.parametrize("language", ["english", "finnish", "german", "navajo", "russian"])
def test_the_exports_give_the_same_ids(language):
    tok = VocabFileTokenizer.from_dataset(read_inflections(shared(f"inflection/{language}-train-low")))
    tok.save_pretrained("saved")
    source, target = (Tokenizer.from_file(f"saved/{side}/tokenizer.json") for side in ("source", "target"))
    for row in read_inflections(shared(f"inflection/{language}-dev")):
        encoded = tok(row["lemma"], row["features"], text_target=row["form"])
        assert source.encode(row["lemma"], "\t" + row["features"].replace(";", "\t")).ids == encoded.input_ids
        assert target.encode(row["form"]).ids == encoded.labels
