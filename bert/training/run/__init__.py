"""A run's folder: its lock, its record, its checkpoints and its history."""
