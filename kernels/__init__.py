"""All that touches LLVM: how kernels are compiled, vector operations, and matrix products."""
