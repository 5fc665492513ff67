"""The step, the loop, checkpoints and MPI. They lower an objective, and know no task."""
