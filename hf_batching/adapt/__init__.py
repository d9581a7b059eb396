"""This package holds the commands that train an encoder on a user's files, and score encoders on them."""
