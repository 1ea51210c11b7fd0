"""Arithmetic that knows nothing of AUC, and the choice between host and device."""
