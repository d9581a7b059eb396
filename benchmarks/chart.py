"""The README's chart."""

from matplotlib.figure import Figure

HEADLINES = [
    ("Wikipedia to blocks, BERT", "run_mlm.py's maps, fastest engine"),
    ("Wikipedia to blocks, ModernBERT", "run_mlm.py's maps, fastest engine"),
    ("Wikipedia to blocks, BERT", "tokenizers 1.0 alone"),
    ("Wikipedia to blocks, RoBERTa", "gigatoken alone"),
    ("Training BERT 4 × 256", "Trainer with length grouping"),
    ("Training XLM-R base", "Trainer with length grouping"),
    ("Training ModernBERT base", "Trainer with length grouping and sparse_prediction"),
    ("Masked batch, DatasetView", "the stock collator, in its best format"),
    ("Tagging epoch, batch 8", "DataCollatorForTokenClassification, on stored ids"),
    ("Text batch, later epochs", "torchtext 0.6, with its Examples made"),
    ("Graph batch, ESOL", "transformers 4.40, paths precomputed"),
]


def draw(results, path):
    ratios = {(row.work, row.beside): row.theirs / row.ours for row in results}
    values = [ratios[headline] for headline in HEADLINES]
    figure = Figure(figsize=(8, 5.2), layout="constrained")
    limits = min(*values, 1) / 3, 2 * max(values)
    axes = figure.add_subplot(xscale="log", xlim=limits, xlabel="times as fast, on one core")
    titles = [f"{work}\nbeside {beside}" for work, beside in HEADLINES]
    bars = axes.barh(titles, [value - 1 for value in values], left=1, color="#3b6fb6")
    axes.bar_label(bars, [f"{value:.0f}×" if value >= 10 else f"{value:.2g}×" for value in values], padding=3)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(axis="y", labelsize=9, length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
