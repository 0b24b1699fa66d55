"""Find checkpoints and tell whether they are whole. `catalog.survey` is the way in."""
