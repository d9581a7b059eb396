"""RunFolder: what `hf-batching train` may do to its output folder, and where a stopped run goes on."""

import hashlib
import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hf_batching.adapt.options import Options, flag
from hf_batching.errors import InputError
from hf_batching.io.listing import refuse_overlap

RUN, SCORES, CARD, PICTURE = "run.json", "scores.json", "README.md", "losses.png"

_MARK = {"made_by": "hf-batching train"}
# These change neither the batches nor the weights, so a stopped run may go on with others.
_HARMLESS = re.compile(r"(activation|gradient)_checkpointing|dataloader_(num_workers|pin_memory|prefetch_factor)")
_CHECKPOINT = re.compile(r"checkpoint-(\d+)")
# Left from another model, these could be loaded in place of the new one's files, or beside them.
_MODEL_FILE = re.compile(
    r"(model|pytorch_model)(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?|(adapter_|tokenizer_)?config\.json"
    r"|tokenizer\.json|special_tokens_map\.json|added_tokens\.json|vocab\.(txt|json)|merges\.txt"
)


class RunFolder:
    def __init__(self, options: Options) -> None:
        self.options, self.path = options, Path(options.out).resolve()
        refuse_overlap([*options.sources, f"{options.model}/config.json"], options.out)
        if self.path.is_file():
            raise InputError(f"{options.out} is a file. Choose a new or an empty folder.")
        noted = self._json(RUN)
        self.noted = noted if _MARK.items() <= noted.items() else {}  # Other tools write a run.json too.
        if not (self.noted or options.overwrite):
            for path in self.path.glob("[!.]*"):
                raise InputError(
                    f"{options.out} holds {path.name}, and no run of hf-batching train. Choose a new or an empty "
                    "folder, or give --overwrite to replace any model, tokenizer and README.md in it."
                )

    def _json(self, name: str) -> dict[str, Any]:
        with suppress(FileNotFoundError, ValueError, TypeError):
            return dict(json.loads((self.path / name).read_text(encoding="utf-8")))
        return {}

    def is_same_run(self, content: list[str]) -> bool:
        """Whether the folder holds this run, and keeps it. Another is refused, unless it may be overwritten."""
        settings, noted = self._settings(content), self.noted.get("settings", {})
        changes = [name for name in settings if settings[name] != noted.get(name)]
        if changes and noted and not self.options.overwrite:
            what = "other text" if changes[0] == "sources" else f"another {flag(changes[0])}"
            raise InputError(
                f"{self.options.out} holds a run with {what}. Give --overwrite to replace it, or another --out."
            )
        return not changes and not (self.options.overwrite and self.scores())

    def _settings(self, content: list[str]) -> dict[str, Any]:
        """Paths and the file of arguments, which may hold a secret, stand here as hashes."""
        options = self.options
        settings = {
            name: value for name, value in asdict(options).items() if name not in ("out", "overwrite", "reader")
        }
        files = sorted(filter(Path.is_file, Path(options.model).glob("*")))
        model = options.hub_name or _hash([(each.name, _stamp(each)) for each in files])
        config = sorted(item for item in options.config.items() if not _HARMLESS.match(item[0]))
        settings |= {"sources": content, "model": model, "config": _hash(config)}
        return json.loads(json.dumps(settings))

    def claim(self, content: list[str], tokenizer: Any, **notes: Any) -> None:
        """Clear out another run's files, and begin this one. Whatever else the folder holds stays."""
        self.path.mkdir(parents=True, exist_ok=True)
        self.write(RUN, _MARK)  # Whenever it is stopped, the folder is known for ours, and not for finished.
        for path in self.path.iterdir():
            if _CHECKPOINT.fullmatch(path.name):
                shutil.rmtree(path)
            elif _MODEL_FILE.fullmatch(path.name) or path.name in (SCORES, CARD, PICTURE):
                path.unlink()
        tokenizer.save_pretrained(self.path)
        self.noted = _MARK | {"settings": self._settings(content), **notes}
        self.write(RUN, self.noted)

    def write(self, name: str, content: dict[str, Any]) -> None:
        scratch = self.path / f".{name}.partial"
        scratch.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
        scratch.replace(self.path / name)

    def scores(self) -> dict[str, Any]:
        """Empty until the run has finished."""
        return self._json(SCORES)

    def last_checkpoint(self, steps: int) -> str | None:
        """The last that was written whole, and that has steps left. Trainer writes its state last."""
        found = sorted((int(name[1]), name[0]) for name in map(_CHECKPOINT.fullmatch, os.listdir(self.path)) if name)
        whole = [name for step, name in found if step < steps and self._json(f"{name}/trainer_state.json")]
        return str(self.path / whole[-1]) if whole else None


def _stamp(path: Path) -> object:
    """A small file's content, and a large one's size and both ends."""
    with open(path, "rb") as file:
        start = file.read(2**20)
        file.seek(max(path.stat().st_size - 2**20, 0))
        return path.stat().st_size, hashlib.sha256(start + file.read()).hexdigest()


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
