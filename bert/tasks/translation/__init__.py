"""Translation: the task that trains, the search that translates, and the scores."""
