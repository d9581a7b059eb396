"""The package's shape: what it imports, and in which direction."""

import ast
import tomllib

import hf_batching
from tests.support import ROOT, command, python

FLOOR = ["errors", "kernels", "io", "core"]
PRETRAINING = [
    *FLOOR,
    "corpus",
    "tokenization",
    "holdout",
    "objectives",
    "store",
    "masking",
    "builders",
    "training",
    "adapt",
]
BELOW = {layer: set(PRETRAINING[:place]) for place, layer in enumerate(PRETRAINING)}
BELOW |= {layer: set(FLOOR) for layer in ("vocab", "graphs", "fields")}


def test_imports_run_downward():
    for path in (ROOT / "hf_batching").glob("*/**/*.py"):
        layer = path.relative_to(ROOT / "hf_batching").parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, path
                modules = [node.module]
            for package, _, rest in (module.partition(".") for module in modules):
                assert package != "hf_batching" or rest.partition(".")[0] in {layer, *BELOW[layer]}, (path, rest)


def test_no_module_keeps_its_own_copy_of_a_size_that_tests_shrink():
    for path in (ROOT / "hf_batching").rglob("*.py"):
        assert "corpus.limits import" not in path.read_text(encoding="utf-8"), path


def test_help_and_collators_import_no_more_than_they_need():
    script = """import sys, hf_batching as hb, hf_batching.cli
print(sorted({"torch", "numpy", "transformers"} & set(sys.modules)))
[getattr(hb, name) for name in hb.__all__ if name == "Batch" or name.startswith("DataCollator")]
print("datasets" in sys.modules)"""
    assert python("-c", script).split() == ["[]", "False"]


def test_every_public_name_has_an_example():
    for name in hf_batching.__all__:
        assert ">>>" in getattr(hf_batching, name).__doc__, name


def test_the_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert command("--version").stdout == python("-m", "hf_batching", "--version") == f"hf-batching {version}\n"
    assert f"## {version}" in (ROOT / "CHANGELOG.md").read_text()


def test_a_plot_without_matplotlib_fails_before_any_work():
    script = """import sys, hf_batching.cli, typer.testing
sys.modules["matplotlib"] = None
done = typer.testing.CliRunner().invoke(hf_batching.cli.app, ["inspect", "pairs", "--plot", "a.png"])
print(done.stderr, sorted({"torch", "numba", "transformers"} & set(sys.modules)))"""
    assert python("-c", script).split()[-2:] == ["'.[plot]'", "[]"]
