from pathlib import Path

import pytest
import s3fs
from datasets import load_dataset
from torch.utils.data import DataLoader

from hf_batching import BlockPairBuilder, build_pairs, load_pairs, read_documents, save_pairs
from tests.servers import mock_s3
from tests.support import command, contents

pytestmark = pytest.mark.usefixtures("corpus", "small_pools")


@pytest.fixture(scope="module")
def s3():
    with mock_s3() as fs:
        yield fs


def put_marker(s3, key):
    s3.call_s3("put_object", Bucket="bucket", Key=key, Body=b"")


def test_two_processes_build_from_and_to_s3(s3):
    s3.put("corpus.jsonl", "bucket/in/a/corpus.jsonl")
    for marker in ("in/", "in/a/", "in/empty/", "in", "in/a", "out/"):
        put_marker(s3, marker)
    words = ["--tokenizer", "tokenizer", "--block-size", 48]
    remote = command("pairs", "s3://bucket/in", *words, "--out", "s3://bucket/out", "--num-proc", 2)
    local = command("pairs", "corpus.jsonl", *words, "--out", "local")
    assert remote.stdout.splitlines()[:-1] == local.stdout.splitlines()[:-1], remote.output
    assert {
        Path(key).relative_to("bucket/out"): s3.cat(key) for key in s3.find("bucket/out") if key[-1] != "/"
    } == contents("local")
    assert "earlier run" in command("pairs", "s3://bucket/in/*", *words, "--out", "s3://bucket/out").stdout
    assert "[CLS]" in command("inspect", "s3://bucket/out", "--verify").stdout
    assert command("pairs", "corpus.txt", *words, "--seed", 1, "--out", "s3://bucket/out", "--overwrite").exit_code == 0
    s3.get("bucket/out/", "fetched", recursive=True)
    assert len(contents("fetched")) == len(contents("local")) and len(load_dataset("fetched", split="train"))


def test_changed_objects_and_caching_file_systems(s3):
    sources = ["s3://bucket/changing", "s3://bucket/changing/a.txt", "filecache::s3://bucket/changing/*.txt"]
    for text in ("Old.", "New."):
        s3.pipe("bucket/changing/a.txt", text.encode())
        assert [read_documents(source)[:]["text"] for source in sources] == [[text]] * 3
    s3.pipe("bucket/changing/b.txt", b"More.")
    assert read_documents("filecache::s3://bucket/changing")[:]["text"] == ["New.", "More."]


def test_a_builders_stream_in_workers(s3, tokenizer):
    s3.put("corpus.txt", "bucket/streamed/corpus.txt")
    stream = BlockPairBuilder(data_files="s3://bucket/streamed", tokenizer=tokenizer).as_streaming_dataset("train")
    rows = list(DataLoader(stream, None, collate_fn=dict, num_workers=2))
    assert sorted(map(str, rows)) == sorted(map(str, build_pairs(read_documents("corpus.txt"), tokenizer)))


def test_rows_are_saved_and_loaded_with_no_call_on_the_bucket_itself(s3, tokenizer, monkeypatch):
    """Keys that are limited to a prefix may neither probe the bucket nor create it."""
    call = s3fs.S3FileSystem._call_s3

    async def limited(self, method, *arguments, **options):
        if not options.get("Key", options.get("Prefix", "")).startswith("team/"):
            raise PermissionError(f"Forbidden: {method} {options}")
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", limited)
    rows = build_pairs(read_documents("corpus.txt"), tokenizer)
    save_pairs(rows, "s3://bucket/team/rows")
    words = ["--tokenizer", "tokenizer", "--out", "s3://bucket/team/rows", "--split", "test"]
    assert command("pairs", "corpus.txt", *words).exit_code == 0
    for streaming in (False, True):
        splits = load_pairs("s3://bucket/team/rows", streaming=streaming)
        assert list(splits) == ["train", "test"] and list(splits["train"]) == list(rows)
