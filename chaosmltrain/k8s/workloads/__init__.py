"""Find a workload, judge its health and follow its output."""
