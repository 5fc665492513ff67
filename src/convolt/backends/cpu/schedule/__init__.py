"""Passes that decide when each kernel runs, on which threads, and in which memory."""
