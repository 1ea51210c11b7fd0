"""Results that come from sorting the rows."""
