"""The figures that people read, each written once over a tally."""
