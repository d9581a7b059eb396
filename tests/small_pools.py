"""Pools of 16 KB, so that a small corpus has many and a long document spans several. Run, it is the command."""

from hf_batching.cli import app
from hf_batching.corpus import limits

SMALL = {"POOL_BYTES": 16_000, "CHUNK_BYTES": 4_000, "LONG_BYTES": 6_000}


def shrink(assign=setattr):
    for name, size in SMALL.items():
        assign(limits, name, size)


if __name__ == "__main__":
    shrink()
    app()
