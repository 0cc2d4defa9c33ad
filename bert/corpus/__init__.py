"""From raw text to pretraining examples."""
