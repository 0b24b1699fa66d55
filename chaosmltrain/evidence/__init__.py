"""Pure: what a run observed, and the timeline that follows from it."""
