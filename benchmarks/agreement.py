"""An outside check of labels and masks: what pretrained BERT makes of them. It times nothing."""

import torch
from torch.utils.data import DataLoader
from transformers import AutoTokenizer, BertForPreTraining

import hf_batching as hb
from benchmarks.harness import BERT, data


def run():
    tokenizer, model = AutoTokenizer.from_pretrained(BERT), BertForPreTraining.from_pretrained(BERT).eval()
    pairs = hb.build_pairs(hb.read_documents(data("text/wikipedia-en/articles.jsonl")), tokenizer, block_size=128)
    sample, agreed, filled = hb.DatasetView(pairs.shuffle(0).select(range(512))), [], []
    for batch in DataLoader(sample, 16, collate_fn=hb.DataCollatorForPreTraining(tokenizer, seed=0)):
        with torch.no_grad():
            output = model(**batch)
        agreed.append(output.seq_relationship_logits.argmax(-1) == batch.next_sentence_label)
        filled.append((output.prediction_logits.argmax(-1) == batch.labels)[batch.input_ids == tokenizer.mask_token_id])
    shares = [torch.cat(hits).float().mean() for hits in (agreed, filled)]
    print("On 512 masked pairs, BERT agrees with {:.1%} of the labels and fills {:.1%} of the masks".format(*shares))
    return []
