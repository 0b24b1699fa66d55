"""A run: its ledger and undo, what it watches, and the wrappers that hand it to an activity."""
