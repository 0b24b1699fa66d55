"""A verdict from logs and checkpoints alone, for a run that left no journal."""
