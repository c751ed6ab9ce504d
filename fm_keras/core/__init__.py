"""What everything shares: entries, tasks, errors and notices."""
