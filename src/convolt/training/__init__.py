"""What a model does with data: checking it, the training loop, and scoring the result."""
