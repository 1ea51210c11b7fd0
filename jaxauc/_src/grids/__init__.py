"""Grids: from a score to its bins, and from counts to a tally."""
