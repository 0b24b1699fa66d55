"""Read loss logs. `sources.open_log` is the way in."""
