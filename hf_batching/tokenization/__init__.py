"""This package splits chunks into sentences, and turns their text into token ids."""
