"""The model that comes out is the one that went in, trained further."""

from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer, BertweetTokenizer
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

import hf_batching as hb
from hf_batching.adapt.model import load_checkpoint
from hf_batching.training.heads import Heads
from hf_batching.training.shapes import trial_batch
from tests.adapt.support import scores, train
from tests.support import arguments, command, tiny_config

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
SIZES |= {"intermediate_size": 32, "embedding_size": 32, "head_dim": 16, "vocab_size": 5120, "pad_token_id": 0}
MORE = {
    "funnel": {"block_sizes": [1, 1], "d_inner": 32, "d_head": 16},
    "luke": {"entity_vocab_size": 9},
    "mobilebert": {"embedding_size": 16, "intra_bottleneck_size": 16, "true_hidden_size": 16},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"]},
    "squeezebert": dict.fromkeys(["q_groups", "k_groups", "v_groups"], 2),
    "xmod": {"default_language": "en_XX"},
}
# These take images too, or give no vector for each token.
OTHERS = {"modernvbert", "neomme", "perceiver", "ultravbert"}
KINDS = [kind for kind, name in MODEL_FOR_MASKED_LM_MAPPING_NAMES.items() if name.endswith("ForMaskedLM")]


def config_of(kind, **more):
    usual = AutoConfig.for_model(kind).to_dict()
    names = {name: AutoConfig.for_model(kind).attribute_map.get(name, name) for name in SIZES}
    sizes = {names[name]: size for name, size in SIZES.items() if names[name] in usual}
    tokens = {name: 1 for name, value in usual.items() if name.endswith("token_id") and value}
    return AutoConfig.for_model(kind, **tokens | sizes | MORE.get(kind, {}) | more)


def logits(model):
    torch.manual_seed(0)
    return Heads(model).predict(model.eval(), trial_batch(model, 2, 8)).logits


@pytest.mark.parametrize("kind", sorted(set(KINDS) - OTHERS))
def test_every_class_comes_back_with_all_its_weights(kind):
    AutoModelForMaskedLM.from_config(config_of(kind)).save_pretrained("in")
    stored = load_file("in/model.safetensors") | {"another_head.weight": torch.rand(3)}
    save_file(stored, "in/model.safetensors", {"format": "pt"})
    checkpoint = load_checkpoint("in")
    model, before = checkpoint.model, logits(checkpoint.model)
    assert checkpoint.new_head is None
    twice = [Heads(model).predict(model.train(), trial_batch(model, 2, 8)).logits for _ in range(2)]
    assert torch.equal(*twice) or kind == "ibert"  # Dropout is off. I-BERT's ranges move whenever it runs.
    model.load_state_dict(AutoModelForMaskedLM.from_pretrained("in").state_dict())
    checkpoint.save(Path("same"), model.state_dict())
    assert Path("same/config.json").read_text() == Path("in/config.json").read_text()
    same = load_file("same/model.safetensors")
    assert same.keys() == stored.keys() and all(torch.equal(same[name], stored[name]) for name in stored)
    Heads(model).predict(model.train(), trial_batch(model, 2, 8)).logits.logsumexp(1).sum().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    checkpoint.save(Path("out"), model.state_dict())
    after = logits(AutoModelForMaskedLM.from_pretrained("out"))
    assert torch.allclose(after, logits(model), atol=1e-5) and not torch.allclose(after, before)


@pytest.mark.parametrize("form", ["safetensors", "shards", "a pickle with old names"])
def test_berts_pooler_and_pair_head_come_back_unchanged(form):
    model = transformers.BertForPreTraining.from_pretrained("model")
    Path("model/model.safetensors").unlink()
    if form == "a pickle with old names":
        old = {name.replace("LayerNorm.weight", "LayerNorm.gamma"): each for name, each in model.state_dict().items()}
        torch.save(old, "model/pytorch_model.bin")
    else:
        model.save_pretrained("model", max_shard_size="100KB" if form == "shards" else "1GB")
    assert train().exit_code == 0
    trained, report = transformers.BertForPreTraining.from_pretrained("out", output_loading_info=True)
    same = {name for name, each in trained.state_dict().items() if torch.equal(each, model.state_dict()[name])}
    assert same == {
        f"{layer}.{name}" for layer in ("bert.pooler.dense", "cls.seq_relationship") for name in ("weight", "bias")
    }
    assert not any(report.values())


@pytest.mark.parametrize("name", ["BertModel", "BertForSequenceClassification", "ElectraForPreTraining"])
def test_a_checkpoint_with_no_head_is_refused_or_marked(tokenizer, name):
    kind = getattr(transformers, name)
    (model := kind(tiny_config(tokenizer, kind.config_class))).save_pretrained("model")
    assert "Adapt the base model" in train().stderr and not Path("out").exists()
    assert "before, with a new head" in train("--new-head").stdout
    assert "before, with a new head" in Path("out/README.md").read_text() and list(scores())[:2] == ["before", "after"]
    again = kind.from_pretrained("out").state_dict()
    for weight, value in model.state_dict().items():
        assert torch.equal(again[weight], value) == ("embeddings" not in weight and "encoder." not in weight), weight


def test_a_checkpoint_that_lacks_part_of_its_encoder_is_refused():
    weights = load_file("model/model.safetensors")
    save_file({name: each for name, each in weights.items() if "query" not in name}, "model/model.safetensors")
    assert "lack 2 of the encoder's weights" in train("--new-head").stderr


@pytest.mark.parametrize("kind", ["deberta", "deberta-v2"])
def test_debertas_own_head_is_loaded(kind):
    model = AutoModelForMaskedLM.from_config(config_of(kind, legacy=False))
    model.save_pretrained("model")
    config_of(kind).save_pretrained("model")  # Microsoft's configs don't say which head they have.
    assert torch.equal(logits(load_checkpoint("model").model), logits(model))
    assert "before, with" not in train("--block-size", 32).stdout
    assert AutoModelForMaskedLM.from_pretrained("out", output_loading_info=True)[1]["missing_keys"] == set()


@pytest.mark.filterwarnings("ignore:.*unknown to the tokenizer")
def test_bertweets_tokenizer_keeps_its_merges():
    Path("tweets").mkdir()
    Path("tweets/vocab.txt").write_text(
        "".join(f"{piece} 9\n" for piece in ["the", "cat", *(f"{c}@@" for c in "theca")])
    )
    Path("tweets/bpe.codes").write_text("t h 9\nth e</w> 8\nc a 7\nca t</w> 6\n")
    tokenizer = BertweetTokenizer("tweets/vocab.txt", "tweets/bpe.codes")
    Path("tweets/tokenizer_config.json").write_text('{"tokenizer_class": "BertweetTokenizer"}')
    model = AutoModelForMaskedLM.from_config(tiny_config(tokenizer, transformers.RobertaConfig))
    model.save_pretrained("tweets")
    train("--model", "tweets")
    command("blocks", "corpus.txt", "--tokenizer", "tweets", "--out", "rows")
    hb.MaskedLMTrainer(model, arguments(), processing_class=tokenizer).save_model("saved")
    for folder in ("out", "rows/tokenizer", "saved"):
        assert AutoTokenizer.from_pretrained(folder).tokenize("the cat") == ["the", "cat"]


def test_bigbird_keeps_its_sparse_attention_after_a_short_batch():
    model = AutoModelForMaskedLM.from_config(config_of("big_bird", block_size=2, num_random_blocks=1)).eval()
    heads, long = Heads(model), trial_batch(model, 1, 40)
    expected = model(**heads.arguments(long)).logits[0, :20]
    heads.predict(model, trial_batch(model, 1, 8))
    assert torch.allclose(heads.predict(model, long).logits, expected, atol=1e-6)
    assert model.bert.attention_type == "block_sparse"
