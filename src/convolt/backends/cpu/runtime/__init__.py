"""What runs a plan: the generated driver, the team of threads, and the arena."""
