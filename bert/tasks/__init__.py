"""What each task adds to the encoder: examples, a head, a loss, metrics and outputs."""
