"""The indices of the distances between all pairs of rows. Start at `formulas`."""
