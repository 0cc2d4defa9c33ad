"""A vector for each text, word or token."""
