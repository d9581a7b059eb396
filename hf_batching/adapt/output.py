"""This module owns the output folder of `hf-batching train`, so that no run can lose a model.

A run holds the folder's lock, and works in a hidden folder within it. It stages the finished model there, with a
run.json that lists the files. Only then is the folder's model replaced, by steps that the next command takes again if
this one is stopped. Nothing is deleted but what the earlier run.json lists.
"""

import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from hf_batching.adapt.config import shapes_the_weights
from hf_batching.adapt.options import Options, flag
from hf_batching.errors import InputError
from hf_batching.io.listing import refuse_overlap
from hf_batching.io.whole_files import written_whole
from hf_batching.store.folder import CARD, WORK, Folder
from hf_batching.store.locking import locked
from hf_batching.store.writing import require_writable

RUN, SCORES, HISTORY, PICTURE = "run.json", "scores.json", "history.json", "losses.png"

_MARK = {"made_by": "hf-batching train"}  # Other tools write a run.json too.
_LOGS = "runs"  # TensorBoard's logs of all runs gather in this folder.
_RECIPE = 3  # A stopped run resumes only under its own. Raise it when the same command would train otherwise.
_IN_A_CHECKPOINT = ("model.safetensors", "optimizer.pt", "scheduler.pt", "trainer_state.json")


class Start(NamedTuple):
    """This says where a command takes up its run."""

    settings: dict[str, Any]  # These tell the run from any other.
    checkpoint: Path | None = None  # The run was stopped, and resumes from here.
    is_finished: bool = False
    most_tokens: int | None = None  # The run has run out of memory, so a slice may now have only this many.


def work_folder(out: str) -> Path:
    return Path(Folder(out).root, WORK, "run")


@contextmanager
def claim(options: Options) -> Iterator["RunFolder"]:
    """Hold the output folder for one run. Afterwards the work folder stays only if the run can resume from it."""
    refuse_overlap([*options.sources, *(options.validation or []), f"{options.model}/config.json"], options.out)
    require_writable(Folder(options.out))
    with locked(Folder(options.out), wait=False):
        folder = RunFolder(options)
        try:
            folder.settle()
            yield folder
        finally:
            if not (
                folder.checkpoints()
                or read_json(folder.staging / RUN)
                or read_json(folder.work / RUN).get("most_tokens")
            ):
                shutil.rmtree(folder.work, ignore_errors=True)


class RunFolder:
    def __init__(self, options: Options) -> None:
        self.options, self.work = options, work_folder(options.out)
        self.path, self.staging, self.best = self.work.parents[1], self.work / "model", self.work / "best.pt"

    @property
    def finished(self) -> dict[str, Any]:
        """Return the run.json of the folder's model, or nothing."""
        run = read_json(self.path / RUN)
        return run if _MARK.items() <= run.items() and "files" in run else {}

    def foreign_files(self) -> list[Path]:
        own = {_LOGS, RUN, *self.finished["files"]} if self.finished else {_LOGS}
        return [path for path in sorted(self.path.glob("[!.]*")) if path.name not in own]

    def checkpoints(self) -> list[Path]:
        """Return the run's whole checkpoints, the earliest first."""
        found = sorted(self.work.glob("checkpoint-*"), key=step_of) if read_json(self.work / RUN) else []
        return [
            path for path in found if all(_is_whole(path / name) for name in {*_IN_A_CHECKPOINT, *os.listdir(path)})
        ]

    def decide(self, settings: dict[str, Any]) -> Start:
        """Say where the run with these `settings` starts. Raise if it would replace another."""
        out, checkpoints, stopped = self.options.out, self.checkpoints(), read_json(self.work / RUN)
        if (checkpoints or stopped.get("most_tokens")) and not _mismatch(stopped, settings):
            return Start(settings, checkpoints[-1] if checkpoints else None, most_tokens=stopped["most_tokens"])
        if self.options.overwrite:
            return Start(settings)
        if (self.finished or checkpoints) and (difference := _mismatch(self.finished or stopped, settings)):
            resuming = "" if self.finished else " It was stopped, and the command that started it resumes it."
            raise InputError(
                f"{out} holds a run with {difference}.{resuming} Give --overwrite to replace it, or another --out."
            )
        if self.finished:
            needed = [name for name in self.finished["files"] if name not in (CARD, PICTURE, HISTORY)]
            if lost := [name for name in needed if not _is_whole(self.path / name)]:
                raise InputError(f"{out} has lost its {lost[0]}, or part of it. Give --overwrite to train it again.")
        elif foreign := self.foreign_files():
            raise InputError(
                f"{out} holds {foreign[0].name}, and no run of hf-batching train. Choose a new or an empty folder, or "
                "give --overwrite to replace any files that have the names of the new model's."
            )
        return Start(settings, is_finished=bool(self.finished))

    def drop_run(self) -> None:
        (self.work / RUN).unlink(missing_ok=True)  # Without this file, the rest belongs to no run.
        shutil.rmtree(self.work, ignore_errors=True)

    def begin(self, start: Start) -> None:
        """Drop any stopped run, and note this one."""
        self.drop_run()
        self.note(start)

    def note(self, start: Start) -> None:
        write_json(self.work / RUN, {"settings": start.settings, "recipe": _RECIPE, "most_tokens": start.most_tokens})

    def empty_staging(self) -> Path:
        shutil.rmtree(self.staging, ignore_errors=True)
        return self.staging

    def commit(self, start: Start, record: dict[str, Any]) -> None:
        """Make the files in `staging` the folder's model. The `record` goes into its run.json."""
        files = sorted(path.name for path in self.staging.glob("[!.]*"))
        for name in files:  # safetensors ignores the umask.
            shutil.copymode(self.staging / SCORES, self.staging / name)
        checkpoints = [path.name for path in self.checkpoints() if "save_total_limit" in self.options.config]
        for name in checkpoints:  # Their own configs have the dropout off.
            shutil.copy(self.staging / "config.json", self.work / name)
        listed = {"settings": start.settings, "files": files, "checkpoints": checkpoints}
        write_json(self.staging / RUN, _MARK | listed | record)
        self.settle()

    def settle(self) -> None:
        """Move a model that is staged whole into place. Its config and weights go first and come last."""
        if not (new := read_json(self.staging / RUN)):
            return
        (self.work / RUN).unlink(missing_ok=True)
        files = sorted(new["files"], key=lambda name: (name == "config.json", ".safetensors" in name))
        staged = [*(self.work / name for name in new.get("checkpoints", [])), *(self.staging / name for name in files)]
        waiting = [path for path in staged if path.exists()]  # A stopped command may have moved the others.
        old = {*self.finished.get("files", []), *self.finished.get("checkpoints", [])} - {path.name for path in staged}
        for name in [*(path.name for path in reversed(waiting)), *old.intersection(os.listdir(self.path)), RUN]:
            _remove(self.path / name)
        for path in [*waiting, self.staging / RUN]:
            path.replace(self.path / path.name)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])


def difference_of(theirs: dict[str, Any], ours: dict[str, Any]) -> str | None:
    """Say in words how one run's settings differ from another's, if they do."""
    for name, value in ours.items():
        if (value or None) != (theirs.get(name) or None):
            return "other text" if name == "sources" else f"another {flag(name)}"
    return None


def _mismatch(run: dict[str, Any], settings: dict[str, Any]) -> str | None:
    """Say why a command with these `settings` can't take up a finished or a stopped run, given its run.json."""
    is_current = "files" in run or run.get("recipe") == _RECIPE
    return difference_of(run["settings"], settings) if is_current else "another release's defaults"


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink() and path.name.startswith("checkpoint-"):
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _is_whole(path: Path) -> bool:
    """Say whether a file exists and, if its format can show that, is not cut short."""
    try:
        if path.suffix == ".safetensors":
            safe_open(path, "pt")
        elif path.suffix == ".json":
            json.loads(path.read_bytes())
    except (OSError, ValueError, SafetensorError):
        return False
    return zipfile.is_zipfile(path) if path.suffix in (".pt", ".pth", ".bin") else path.exists()


def write_json(path: Path, content: Any) -> None:
    with written_whole(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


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
    config = sorted(item for item in options.config.items() if shapes_the_weights(item[0]))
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
