"""Chooses among a question's answers. A whole task, to copy for a new one."""
