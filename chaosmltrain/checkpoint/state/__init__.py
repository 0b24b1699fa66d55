"""Judge a restart by the checkpoints on its two sides. Pure, with one file for each check.

A check reads a `Crossing` and returns the rows of the table of parts that it can speak for.
"""
