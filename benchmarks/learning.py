"""Tokens and CPU time to one held-out loss, from scratch, beside run_mlm.py's set-up at its best learning rate.

Both sides train the same small ModernBERT on the same documents, and are scored on the same rows with the same masks.
The peer's loss after one pass is the target. Ours is `hf-batching train`'s defaults, run whole for a share of the
peer's tokens, since a run that is stopped early hasn't lowered its learning rate.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import chain

from transformers import (
    AutoModelForMaskedLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    ModernBertConfig,
    PrinterCallback,
    Trainer,
    TrainingArguments,
    set_seed,
)

import hf_batching as hb
from benchmarks.harness import MODERNBERT, Result, data
from hf_batching.adapt.defaults import choose
from hf_batching.adapt.options import Options
from hf_batching.training.sizes import column_sizes

BLOCK, ROWS, VOCABULARY = 128, 8, 4096  # Eight rows a step is run_mlm.py's default, and needs fewer tokens than 32.
LEARNING_RATES = (7e-4, 1.5e-3, 3e-3)
SHARES = (0.4, 0.5, 0.6, 0.7, 0.8, 1)
QUIET = {"save_strategy": "no", "eval_strategy": "no", "disable_tqdm": True, "dataloader_pin_memory": False}


def material():
    documents = hb.hold_out(hb.read_documents(data("text/wikipedia-en/articles.jsonl")), 0.05)
    pattern = AutoTokenizer.from_pretrained(MODERNBERT)
    return documents, pattern.train_new_from_iterator(documents["train"]["text"], VOCABULARY, show_progress=False)


def new_model(tokenizer, seed=0, **more):
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("pad", "bos", "eos", "cls", "sep")}
    sizes = {"num_hidden_layers": 3, "hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 192}
    set_seed(seed)
    config = ModernBertConfig(vocab_size=len(tokenizer), max_position_embeddings=BLOCK, **ids, **sizes, **more)
    return AutoModelForMaskedLM.from_config(config)


def scored(trainer, documents, tokenizer):
    """The held-out loss after training, and the CPU seconds that training took."""
    trainer.remove_callback(PrinterCallback)
    start = time.process_time()
    trainer.train()
    seconds = time.process_time() - start
    judge = hb.MaskedLMTrainer(
        trainer.model, TrainingArguments("out", **QUIET), processing_class=tokenizer, budget=8192
    )
    judge.remove_callback(PrinterCallback)
    return judge.evaluate(hb.build_blocks(documents["validation"], tokenizer, block_size=BLOCK))["eval_loss"], seconds


def theirs(documents, tokenizer, rate, sparse, seed=0):
    """run_mlm.py's rows, collator and schedule, and the warm-up that a careful user would add."""
    ids = list(chain.from_iterable(tokenizer(documents["train"][:]["text"], verbose=False).input_ids))
    rows = [{"input_ids": ids[at : at + BLOCK]} for at in range(0, len(ids) - BLOCK + 1, BLOCK)]
    settings = {"per_device_train_batch_size": ROWS, "num_train_epochs": 1, "learning_rate": rate, "warmup_steps": 0.06}
    model, args = (
        new_model(tokenizer, seed, sparse_prediction=sparse),
        TrainingArguments("out", seed=seed, **settings, **QUIET),
    )
    return *scored(Trainer(model, args, DataCollatorForLanguageModeling(tokenizer), rows), documents, tokenizer), len(
        rows
    ) * BLOCK


def ours(documents, tokenizer, share, seed=0):
    rows, model = hb.build_blocks(documents["train"], tokenizer, block_size=BLOCK), new_model(tokenizer, seed)
    request = Options([], "", "out", epochs=share, from_scratch=True, config=QUIET | {"seed": seed})
    choices = choose(request, model, column_sizes(rows, ["length"]), 1)
    options = {"budget": choices.budget, "mask_schedule": choices.rates}
    trainer = hb.MaskedLMTrainer(model, choices.args, None, rows, None, tokenizer, **options)
    return *scored(trainer, documents, tokenizer), choices.tokens


def run():
    documents, tokenizer = material()

    def apart(title, work, *settings):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            loss, seconds, tokens = process.submit(work, documents, tokenizer, *settings).result()
        print(f"{title}: loss {loss:.3f} after {tokens:,} tokens and {seconds:.0f} s", flush=True)
        return loss, seconds, tokens

    peers = {rate: apart(f"run_mlm.py, sparse_prediction, {rate}", theirs, rate, True) for rate in LEARNING_RATES}
    rate = min(peers, key=peers.get)
    (target, sparse, all_tokens), (_, dense, _) = peers[rate], apart(f"run_mlm.py, {rate}", theirs, rate, False)
    for share in SHARES:
        loss, seconds, tokens = apart(f"Ours, {share} of a pass", ours, share)
        if loss <= target:
            print(f"Ours reaches {target:.3f} with {tokens / all_tokens:.0%} of the tokens.")
            yield Result("Time to a loss", "run_mlm.py", seconds, dense)
            yield Result("Time to a loss", "run_mlm.py with sparse_prediction", seconds, sparse)
            return
