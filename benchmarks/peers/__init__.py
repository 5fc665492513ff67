"""One module for each library that is timed. Each has `training(case, settings)` or
`inference(case, settings)` or both, which prepare a `Job`."""
