"""Masked words: the task, its two kinds of data, and its use to fill masks."""
