"""Text to token ids, and token ids to the sequences that a model reads."""
