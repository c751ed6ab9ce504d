"""The user ids, item ids and timestamps of an event log."""
