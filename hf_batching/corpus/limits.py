"""Text is cut at these sizes, so the rows depend on them.

Read them as `limits.POOL_BYTES`, and never import them by name: the tests shrink them.
"""

POOL_BYTES = 4_000_000
CHUNK_BYTES = 1_000_000
LONG_BYTES = CHUNK_BYTES * 3 // 2  # Only text longer than this is cut, so that no chunk is a scrap.
