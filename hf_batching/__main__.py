"""This module runs `python -m hf_batching`, which is how torchrun starts the command."""

from hf_batching.cli import app

if __name__ == "__main__":
    app(prog_name="hf-batching")
