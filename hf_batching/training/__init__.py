"""The budget sampler and the trainers."""
