"""A held-out token is not scored if it lies in a long run of tokens that the training text also has."""

import json
import random
import re
from pathlib import Path

import pytest
from datasets import Dataset

import hf_batching as hb
from hf_batching.adapt.scoring import without_seen_text
from hf_batching.holdout.seen_runs import RUN_TOKENS
from tests.adapt.support import configured, train
from tests.support import BERT, command, pretrained, shared

FOOTER = " ".join(f"w{number}" for number in range(4000, 4020))


@pytest.mark.parametrize("seed", range(10))
def test_exactly_the_tokens_in_shared_runs_are_left_out(tokenizer, small_pools, seed):
    draw, specials = random.Random(seed), {tokenizer.cls_token_id, tokenizer.sep_token_id}
    common = draw.choices(range(200, 5000), k=40)

    def row():
        start = draw.randrange(30)
        ids = [*draw.choices(range(200, 5000), k=draw.choice([0, 30])), *common[start : start + draw.randrange(30)]]
        ids.insert(draw.randint(0, len(ids)), tokenizer.sep_token_id)
        return [tokenizer.cls_token_id, *ids, *draw.choices(range(200, 5000), k=draw.choice([0, 9]))]

    def runs(ids):
        places = [at for at, token in enumerate(ids) if token not in specials]
        return [places[at : at + RUN_TOKENS] for at in range(len(places) - RUN_TOKENS + 1)]

    training, held_out = ([row() for _ in range(count)] for count in (draw.choice([3, 3000]), 40))
    known = {tuple(ids[at] for at in run) for ids in training for run in runs(ids)}
    expected, seen_tokens = [], 0
    for ids in held_out:
        seen = {at for run in runs(ids) if tuple(ids[at] for at in run) in known for at in run}
        mask, seen_tokens = (
            [int(at in seen or token in specials) for at, token in enumerate(ids)],
            seen_tokens + len(seen),
        )
        expected += [] if all(mask) else [{"input_ids": ids, "special_tokens_mask": mask}]
    rows, share = without_seen_text(*(Dataset.from_dict({"input_ids": own}) for own in (held_out, training)), tokenizer)
    assert rows.to_list() == expected
    assert share == pytest.approx(seen_tokens / sum(len(ids) - 2 for ids in held_out))


def tickets(name, count, words, seed=0):
    draw = random.Random(seed)
    texts = (" ".join(f"w{draw.randrange(3000)}" for _ in range(words)) for _ in range(count))
    rows = ({"text": f"{text}.\n{FOOTER}", "user": number // 2} for number, text in enumerate(texts))
    Path(name).write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("way", ["--hold-out 0.2", "--group-column user", "--validation other.jsonl", "folder", "nsp"])
def test_no_way_of_holding_out_scores_a_footer(tokenizer, monkeypatch, way):
    tickets("tickets.jsonl", 200, 19)
    tickets("other.jsonl", 30, 19, seed=1)
    source, words = "tickets.jsonl", {"folder": [], "nsp": ["--objective", "nsp"]}.get(way, way.split())
    if way == "folder":
        command("blocks", source, "--tokenizer", "model", "--block-size", 48, "--hold-out", 0.2, "--out", "rows")
        source = "rows"
    scored, usual = set(), hb.DataCollatorForPreTraining.for_scoring

    def noting(collator, rows):
        scored.update((batch := usual(collator, rows)).labels.unique().tolist())
        return batch

    monkeypatch.setattr(hb.DataCollatorForPreTraining, "for_scoring", noting)
    done = train(*words, *configured(load_best_model_at_end=False), source=source, steps=("--steps", 1))
    assert len(scored) > 30 and scored.isdisjoint(tokenizer.encode(FOOTER))
    for text in (done.stdout, Path("out/README.md").read_text()):
        assert 50 <= float(re.search(r"not scored\W+([\d.]+)% of the held-out tokens", text)[1]) < 53


def test_too_little_to_score_stops_the_run_before_training():
    tickets("tickets.jsonl", 100, 8)
    done = train(source="tickets.jsonl")
    assert done.exit_code == 1 and "that the training text also has" in done.stderr and "step 0" not in done.output


def test_little_of_wikipedia_is_left_out():
    documents, tokenizer = hb.read_documents(shared("text/wikipedia-en/articles.jsonl")), pretrained(BERT)
    blocks = hb.build_blocks(hb.hold_out(documents, 0.03), tokenizer)
    assert 0 < without_seen_text(blocks["validation"], blocks["train"], tokenizer)[1] < 0.02
