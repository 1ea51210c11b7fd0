"""From what a user passes to a checked batch, and what to say when it is wrong."""
