"""What targets mean. Each task is one file."""
