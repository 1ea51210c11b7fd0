"""Figures that take rows or several results, and not one tally."""
