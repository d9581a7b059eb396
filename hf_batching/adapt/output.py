"""This module owns the output folder of `hf-batching train`, so that no run can lose a model.

A run holds the folder's lock, and works in a hidden folder within it. It stages the finished model there, with a
run.json that lists the files. Only then is the folder's model replaced, by steps that the next command takes again if
this one is stopped. Nothing is deleted but what the earlier run.json lists.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi

from hf_batching.adapt.options import Options, flag
from hf_batching.errors import InputError
from hf_batching.io.listing import refuse_overlap
from hf_batching.store.folder import CARD, WORK, Folder
from hf_batching.store.locking import locked
from hf_batching.store.writing import require_writable

RUN, SCORES, PICTURE = "run.json", "scores.json", "losses.png"

_MARK = {"made_by": "hf-batching train"}  # Other tools write a run.json too.
# These change only how a batch is computed, so a stopped run may go on with others.
_HARMLESS = re.compile(
    r"(activation|gradient)_checkpointing|dataloader_(num_workers|pin_memory|prefetch_factor)"
    r"|(bf16|fp16|tf32|use_cpu)$|torch_compile|ddp_"
)


def work_folder(out: str) -> Path:
    return Path(Folder(out).root, WORK, "run")


@contextmanager
def claim(options: Options) -> Iterator["RunFolder"]:
    """Hold the output folder for one run. Afterwards the work folder stays only if the run can go on from it."""
    refuse_overlap([*options.sources, *(options.validation or []), f"{options.model}/config.json"], options.out)
    require_writable(Folder(options.out))
    with locked(Folder(options.out), wait=False):
        folder = RunFolder(options)
        try:
            folder.settle()
            yield folder
        finally:
            if not folder.last_checkpoint() and not read_json(folder.staging / RUN):
                shutil.rmtree(folder.work, ignore_errors=True)


class RunFolder:
    def __init__(self, options: Options) -> None:
        self.options, self.work = options, work_folder(options.out)
        self.path, self.staging = self.work.parents[1], self.work / "model"

    @property
    def finished(self) -> dict[str, Any]:
        """Return the run.json of the folder's model, or nothing. That of release 0.3.0 lists no files."""
        run = read_json(self.path / RUN)
        return {"files": ["config.json", "model.safetensors", SCORES]} | run if _MARK.items() <= run.items() else {}

    def foreign_files(self) -> list[Path]:
        own = {RUN, *self.finished["files"]} if self.finished else set()
        return [path for path in sorted(self.path.glob("[!.]*")) if path.name not in own]

    def last_checkpoint(self) -> Path | None:
        """Return the stopped run's last whole checkpoint. Trainer writes its state last, and never removes that one."""
        whole = [path for path in self.work.glob("checkpoint-*") if read_json(path / "trainer_state.json")]
        return max(whole, key=step_of) if whole and read_json(self.work / RUN) else None

    def decide(self, settings: dict[str, Any]) -> Path | str:
        """Return the checkpoint to go on from, or "start", or "finished". Raise if the run would replace another.

        The `settings` are kept, for `begin` and `commit` to write down.
        """
        self.settings, out = settings, self.options.out
        checkpoint, stopped = self.last_checkpoint(), read_json(self.work / RUN)
        if checkpoint and not self._changes(stopped):
            return checkpoint
        if self.options.overwrite:
            return "start"
        if self.finished and "verdict" not in self.finished and not (self.path / SCORES).exists():
            raise InputError(
                f"{out} holds a run of release 0.3.0 that was stopped. Its checkpoints are whole. To train on from "
                f"one, give --model {out}/checkpoint-N and another --out. To start again, give --overwrite."
            )
        for name in self._changes(self.finished or stopped) if self.finished or checkpoint else []:
            what = "other text" if name == "sources" else f"another {flag(name)}"
            raise InputError(f"{out} holds a run with {what}. Give --overwrite to replace it, or another --out.")
        if self.finished:
            for name in set(self.finished["files"]) - {CARD, PICTURE, *(path.name for path in self.path.iterdir())}:
                raise InputError(f"{out} has lost the {name} of its model. Give --overwrite to train it again.")
            return "finished"
        for path in self.foreign_files():
            raise InputError(
                f"{out} holds {path.name}, and no run of hf-batching train. Choose a new or an empty folder, or give "
                "--overwrite to replace any files that have the names of the new model's."
            )
        return "start"

    def _changes(self, run: dict[str, Any]) -> list[str]:
        before = run.get("settings", {})
        return [name for name, value in self.settings.items() if (value or None) != (before.get(name) or None)]

    def begin(self) -> None:
        """Drop any stopped run, and note this one."""
        (self.work / RUN).unlink(missing_ok=True)
        shutil.rmtree(self.work)
        self.work.mkdir()
        write_json(self.work / RUN, {"settings": self.settings})

    def commit(self, **report: Any) -> None:
        """Make the files in `staging` the folder's model. The `report` is kept, to be shown again."""
        files = sorted(path.name for path in self.staging.glob("[!.]*"))
        write_json(self.staging / RUN, _MARK | {"settings": self.settings, "files": files, **report})
        self.settle()

    def settle(self) -> None:
        """Move a model that is staged whole into place."""
        if not (new := read_json(self.staging / RUN)):
            return
        (self.work / RUN).unlink(missing_ok=True)
        stale = set(self.finished.get("files", [])) - set(new["files"])
        for path in [*(path for path in self.path.iterdir() if path.name in stale), self.path / RUN]:
            path.unlink(missing_ok=True)
        for name in [*new["files"], RUN]:
            with suppress(FileNotFoundError):  # A stopped command has moved it.
                (self.staging / name).replace(self.path / name)

    def scores(self) -> dict[str, Any]:
        return read_json(self.path / SCORES)

    def create_repository(self) -> str:
        """Make sure that the repository on the Hub can be written, and return its name."""
        config = self.options.config
        name, private = config.get("hub_model_id", self.path.name), config.get("hub_private_repo")
        return HfApi(token=config.get("hub_token")).create_repo(name, private=private, exist_ok=True).repo_id

    def upload(self, repository: str) -> None:
        """Upload the run's own files, and none that merely lie beside them."""
        config = self.options.config
        HfApi(token=config.get("hub_token")).upload_folder(
            repo_id=repository,
            folder_path=self.path,
            allow_patterns=[*self.finished["files"], RUN],
            revision=config.get("hub_revision"),
        )


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write a file whole or not at all."""
    scratch = path.with_name(f".{path.name}.partial")
    scratch.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    scratch.replace(path)


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file, or nothing if the file is absent or damaged."""
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, TypeError):
        return dict(json.loads(path.read_text(encoding="utf-8")))
    return {}


def run_settings(options: Options, content: list[str]) -> dict[str, Any]:
    """Return what tells one run from another. Paths and the file of arguments stand here as hashes."""
    settings = {name: value for name, value in asdict(options).items() if name not in ("out", "overwrite", "reader")}
    files = sorted(filter(Path.is_file, Path(options.model).glob("*")))
    model = options.hub_name or _hash([(each.name, _stamp(each)) for each in files])
    config = sorted(item for item in options.trainer_config.items() if not _HARMLESS.match(item[0]))
    settings |= {"sources": content, "validation": bool(options.validation), "model": model, "config": _hash(config)}
    return json.loads(json.dumps(settings))


def _stamp(path: Path) -> object:
    """Hash a small file's content, and a large one's size and both ends."""
    with open(path, "rb") as file:
        start = file.read(2**20)
        file.seek(max(path.stat().st_size - 2**20, 0))
        return path.stat().st_size, hashlib.sha256(start + file.read()).hexdigest()


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
