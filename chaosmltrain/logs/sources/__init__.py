"""Where a log's points come from."""
