"""Articles to blocks, beside run_mlm.py's two maps, and tokenizers with added tokens beside only calling them."""

from itertools import chain

from datasets import load_dataset
from transformers import AutoTokenizer

import hf_batching as hb
from benchmarks.build import forget_words, only_calling, sentence_file
from benchmarks.harness import BERT, MODERNBERT, ROBERTA, Result, data, in_turns


def tokenize_and_group(articles, tokenizer):
    """run_mlm.py's method, less the columns that it makes and the collator can do without."""

    def tokenize(batch):
        return {
            "input_ids": tokenizer(batch["text"], return_attention_mask=False, return_token_type_ids=False).input_ids
        }

    def group(batch):
        ids = list(chain.from_iterable(batch["input_ids"]))
        return {"input_ids": [ids[at : at + 512] for at in range(0, len(ids) - 511, 512)]}

    return articles.map(tokenize, batched=True, remove_columns=articles.column_names).map(group, batched=True)


def from_nothing(documents, tokenizer):
    forget_words()
    return hb.build_blocks(documents, tokenizer)


def run():
    articles = load_dataset("json", data_files=str(data("text/wikipedia-en/articles.jsonl")), split="train")
    for name, label in [(BERT, "BERT"), (MODERNBERT, "ModernBERT")]:
        tokenizer = AutoTokenizer.from_pretrained(name)
        works = [lambda work=work, t=tokenizer: work(articles, t) for work in (from_nothing, tokenize_and_group)]
        yield Result(f"Text to blocks, {label}", "run_mlm.py's tokenize and group", *in_turns(works, 3))
    sentences = sentence_file()
    for name, label, added in [
        (MODERNBERT, "ModernBERT", []),
        (BERT, "BERT with [URL] added", ["[URL]"]),
        (ROBERTA, "RoBERTa with [URL] and 'New York' added", ["[URL]", "New York"]),
    ]:
        tokenizer = AutoTokenizer.from_pretrained(name)
        tokenizer.add_tokens(added)
        ours = hb.tokenize_documents(articles.from_dict({"text": sentences}), tokenizer)[:]["input_ids"]
        spaced = [[first, *(" " + sentence for sentence in rest)] for first, *rest in sentences]
        assert list(chain(*chain(*ours))) == list(chain(*chain(*only_calling(spaced, tokenizer))))
        works = [
            lambda t=tokenizer: from_nothing(hb.read_documents("sentences.txt"), t),
            lambda t=tokenizer: only_calling(sentences, t),
        ]
        yield Result(f"Text to blocks, {label}", "only calling the tokenizer", *in_turns(works, 3))
