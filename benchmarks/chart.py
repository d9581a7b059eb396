"""The README's chart."""

from matplotlib.figure import Figure

HEADLINES = [
    ("Training BERT 4 × 256, 32 × 128", "Trainer with length grouping"),
    ("Training BERT base, 8 × 128", "Trainer with length grouping"),
    ("Wikipedia to blocks, BERT", "run_mlm.py's maps, fastest engine"),
    ("Wikipedia to blocks, ModernBERT", "run_mlm.py's maps, fastest engine"),
    ("Text to pairs, BERT", "transformers 4.40's NSP dataset, fast tokenizer"),
    ("Masked batch, DatasetView", "the stock collator, in its best format"),
    ("100,000 inflections", "a Rust-backed PreTrainedTokenizerFast"),
    ("Graph batch, ESOL", "transformers 4.40, paths precomputed"),
    ("Graph batch, BBBP", "transformers 4.40, paths precomputed"),
    ("Text batch, later epochs", "torchtext 0.6, with its Examples made"),
]


def draw(results, path):
    ratios = {(row.work, row.beside): row.theirs / row.ours for row in results}
    values = [ratios[headline] for headline in HEADLINES]
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlim=(1, 2 * max(values)), xlabel="times faster, on one core")
    bars = axes.barh([f"{work}\nbeside {beside}" for work, beside in HEADLINES], values, color="#3b6fb6")
    axes.bar_label(bars, [f"{value:.0f}×" if value >= 10 else f"{value:.1f}×" for value in values], padding=3)
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(axis="y", labelsize=9, length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
