"""A label, several labels or a score for each text: the task, its metrics and its tables."""
