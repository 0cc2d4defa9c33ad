"""The one trainer and the one forward loop, and what they store."""
