"""This package holds the budget sampler and the trainers."""
