"""States: sums in fixed memory, how they are stored, and how a batch is added."""
