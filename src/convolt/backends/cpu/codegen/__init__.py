"""Writing LLVM IR with Python's operators, and turning it into machine code."""
