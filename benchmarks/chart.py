"""The README's chart."""

from matplotlib.figure import Figure

HEADLINES = [
    ("Text to pairs, BERT", "transformers 4.40 NSP dataset"),
    ("Masked batch, DatasetView", "DataCollatorForLanguageModeling"),
    ("100,000 inflections", "a subclass with only the hooks"),
    ("Graph batch, ESOL", "transformers 4.40 collator"),
    ("Graph batch, BBBP", "transformers 4.40 collator"),
    ("Text batch, Multi30k", "torchtext 0.6 Example and Batch"),
]


def draw(results, path):
    ratios = {(row.work, row.beside): row.theirs / row.ours for row in results}
    values = [ratios[headline] for headline in HEADLINES]
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlim=(1, 2 * max(values)), xlabel="times faster, on one core")
    bars = axes.barh([f"{work}\nbeside {beside}" for work, beside in HEADLINES], values, color="#3b6fb6")
    axes.bar_label(bars, [f"{value:.0f}×" if value >= 10 else f"{value:.1f}×" for value in values], padding=3)
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(axis="y", labelsize=9, length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
