"""What only a command does: flags, signals, exit codes and process settings."""
