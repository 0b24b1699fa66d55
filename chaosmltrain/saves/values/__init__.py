"""Read a little of what a checkpoint holds: its counters, and the same few slices of each tensor."""
