"""Classifies by the names of labels alone, with a model that was never trained on them."""
