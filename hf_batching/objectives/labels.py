"""Pairs have these labels, under the names that Hugging Face models give them."""

NEXT_SENTENCE, SENTENCE_ORDER = "next_sentence_label", "sentence_order_label"
PAIR_LABELS = (NEXT_SENTENCE, SENTENCE_ORDER)
TRUE, FALSE = 0, 1  # A pair is true if B follows A.
