"""Users' tables: their rows, columns and labels."""
