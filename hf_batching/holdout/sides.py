"""The notes by which documents and rows remember on which side of a hold-out they stand."""

import json
from contextlib import suppress
from typing import Any

from hf_batching.io.files import File
from hf_batching.io.listing import saved_description

SIDES = ("train", "validation")
SIDE_OF = {"train": "training_side_of", "validation": "validation_side_of"}  # Settings that list hold-outs by name.


def side_settings(side: str, share: float, name: str, moved: int) -> dict[str, Any]:
    """What a record says of one side of a hold-out."""
    return {"hold_out": float(share), SIDE_OF[side]: [name], "moved_to_training": moved}


def noted_settings(documents: Any) -> dict[str, Any]:
    """What `hold_out` has noted in the description of documents, which `map`, `select` and their kin keep."""
    return _settings_in(documents.info.description or "")


def saved_settings(files: list[File]) -> dict[str, Any]:
    """Likewise, of the documents among some files that `save_to_disk` wrote."""
    return _settings_in(saved_description(files))


def _settings_in(description: str) -> dict[str, Any]:
    notes = []
    for text in description.split("\n\n"):
        with suppress(ValueError, TypeError, KeyError):
            notes.append(dict(json.loads(text)["hf_batching"]))
    return (notes[-1] if notes else {}) | joined_sides(notes)


def note_of(settings: dict[str, Any]) -> str:
    return json.dumps({"hf_batching": settings}) if settings else ""


def salt_of(settings: dict[str, Any]) -> int:
    """One side of a hold-out has only high lots, or only low ones. To be divided again, it must draw new ones."""
    return sum(len(settings.get(key, [])) for key in SIDE_OF.values())


def joined_sides(settings: list[dict[str, Any]]) -> dict[str, list[str]]:
    """The hold-outs of several datasets that are made one."""
    names = {key: sorted({name for each in settings for name in each.get(key, [])}) for key in SIDE_OF.values()}
    return {key: found for key, found in names.items() if found}
