"""Extractive question answering: windows, their labels, the task, decoding and metrics."""
