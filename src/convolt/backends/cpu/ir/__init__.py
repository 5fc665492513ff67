"""What the passes and the kernels talk about: sizes, types, contractions, calls and sections."""
