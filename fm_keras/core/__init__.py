"""What everything shares: entries, tasks, errors, warnings and threads."""
