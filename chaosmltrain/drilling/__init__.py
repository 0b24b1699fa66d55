"""`chaos mltrain drill`: play several standard experiments on one job, and add them up to one scorecard."""
