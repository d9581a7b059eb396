"""This module uploads a finished model, and finds out at the start whether it will be able to."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from huggingface_hub import HfApi

from hf_batching.adapt.output import RUN, RunFolder
from hf_batching.errors import InputError


def open_repository(config: dict[str, Any], usual_name: str) -> str:
    """Make the repository and the branch if necessary, make sure that the token can write, and return the full name."""
    api, name, branch = (
        HfApi(token=config.get("hub_token")),
        config.get("hub_model_id", usual_name),
        config.get("hub_revision"),
    )
    with _reporting(
        f"Can't write to {name!r} on the Hub", "Check hub_model_id in --config, your token and the network."
    ):
        name = api.create_repo(name, private=config.get("hub_private_repo"), exist_ok=True).repo_id
        api.auth_check(name, write=True)  # `create_repo` is content with a repository that can be read.
        if branch is not None and branch.startswith("refs/pr/"):
            api.repo_info(name, revision=branch)
        elif branch is not None:
            api.create_branch(name, branch=branch, exist_ok=True)
    return name


def upload(config: dict[str, Any], folder: RunFolder, repository: str) -> None:
    """Upload the run's own files, and none that merely lie beside them."""
    with _reporting(f"The upload to {repository} failed", "The model is saved. Run the same command to upload it."):
        HfApi(token=config.get("hub_token")).upload_folder(
            repo_id=repository,
            folder_path=folder.path,
            allow_patterns=[*folder.finished["files"], RUN],
            revision=config.get("hub_revision"),
        )


@contextmanager
def _reporting(failure: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client's errors for a connection or a name have no base in common.
        raise InputError(f"{failure}: {' '.join(str(error).split()).rstrip('.')}. {advice}") from None
