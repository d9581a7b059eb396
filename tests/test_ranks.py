"""Two ranks give what one process does. ranks.py is what they run."""

import json
import socket
from collections import Counter
from itertools import chain

import pytest
import torch
from transformers import Trainer

import hf_batching as hb
from tests import ranks
from tests.support import ROOT, prose, python, tiny_config, with_path
from tests.training.support import assert_alike, model_of, one_step, padded


@pytest.fixture(scope="module")
def launch(tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    tokenizer.save_pretrained(folder / "tokenizer")
    tiny_config(tokenizer, max_position_embeddings=64).save_pretrained(folder / "model")
    (folder / "corpus.txt").write_text("\n\n".join(prose(200)["text"]))
    (folder / "cpu.json").write_text('{"use_cpu": true}')
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        port,
    ]
    train = "train corpus.txt --model model --from-scratch --vocab-size 200 --steps 30 --config cpu.json --out trained"
    env = with_path(ROOT)
    env["GLOO_SOCKET_IFNAME"] = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    return folder, python(*torchrun, "-m", "tests.ranks", *train.split(), cwd=folder, env=env)


@pytest.fixture
def found(launch):
    both = [torch.load(launch[0] / f"{rank}.pt") for rank in range(2)]
    return {name: [each[name] for each in both] for name in both[0]}


def test_a_step_has_one_processes_loss_and_gradient(tokenizer, found):
    ours, mixin = found["steps"][0]
    assert_alike(
        ours, one_step(Trainer, model_of("BertForPreTraining", tokenizer), ranks.masked(tokenizer)[:8], padded)
    )
    assert_alike(mixin, one_step(Trainer, model_of("BertForMaskedLM", tokenizer), ranks.single(tokenizer)[:8], padded))


def test_a_model_under_fsdp_has_its_own_loss(found):
    assert all(ours == pytest.approx(expected) for ours, expected in found["sharded"])


def test_scores_and_predictions_are_one_processes(tokenizer, found):
    (losses, mixin_loss, labels), alone = found["scores"][0], ranks.scores(tokenizer)
    assert losses == pytest.approx([alone[0][0]] * 2) and mixin_loss == pytest.approx(alone[1], abs=0.02)
    assert labels == [[label for label in row["labels"] if label >= 0] for row in ranks.single(tokenizer)]


def test_ranks_mask_other_places(found):
    assert found["masks"][0] != found["masks"][1]


def test_a_budget_gives_every_row_once_an_epoch_and_resumes(found):
    (one, one_resumed), (two, two_resumed) = found["epochs_by_budget"]
    half = len(one) // 2
    assert len(one) == len(two) and half < 13 and one[:half] != one[half:]
    assert sorted(chain(*one[:half], *two[:half])) == sorted(chain(*one[half:], *two[half:])) == list(range(101))
    assert all(len(batch) * max(ranks.SIZES[row] for row in batch) <= 30 for batch in one + two)
    assert (one_resumed, two_resumed) == (one[13:], two[13:])


def test_lightning_gives_each_rank_its_share_and_each_epoch_other_batches(found):
    one, two = found["under_lightning"]
    assert all(sorted(chain(*one[epoch], *two[epoch])) == list(range(101)) for epoch in (0, 1))
    assert one[0] != one[1] and len(one[0]) == len(two[0])


def test_they_share_each_pass_of_a_stream(tokenizer, found):
    one, two = found["endless_stream"]
    stored = hb.build_pairs(prose(60), tokenizer, block_size=48)[:]["input_ids"]
    assert len(one) == len(two) == 96 and sorted(one[: (len(stored) + 1) // 2] + two[: len(stored) // 2]) == sorted(
        stored
    )


def test_uneven_shares_of_a_stream_lose_no_row_and_end_their_epochs_together(found):
    (one, scored), (two, _) = found["uneven_stream"]
    assert Counter(row[1] for row in one + two) == dict.fromkeys(range(200, 211), 2) and scored == [3, 6]


def test_both_may_save_the_same_rows(tokenizer, launch):
    assert hb.load_pairs(launch[0] / "saved")["train"][:] == ranks.pairs(tokenizer)[:]


def test_the_command_trains_under_torchrun(launch):
    folder, printed = launch
    scores = json.loads((folder / "trained/scores.json").read_text())
    assert scores["after"]["loss"] < scores["before"]["loss"] - 0.1
    assert printed.count("2 of them") == printed.count("The model is in") == 1
