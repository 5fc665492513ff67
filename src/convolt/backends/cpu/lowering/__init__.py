"""The pass that replaces primitives by kernels."""
