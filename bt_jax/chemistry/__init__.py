"""What reacts, and how fast."""
