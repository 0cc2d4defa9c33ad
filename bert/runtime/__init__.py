"""Runs a task's network on the devices that there are."""
