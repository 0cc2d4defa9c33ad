"""Users' files in, whole files out. Every failure is a `UserError` that names the file."""
