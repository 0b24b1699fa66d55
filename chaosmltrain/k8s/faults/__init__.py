"""Plan a fault on a cluster, carry it out and undo it."""
