"""Compiles the kernels into one extension, which needs neither numba nor LLVM when it runs.

    hook          what pip runs when it builds the package
    targets       the systems that it can be built for
    lowering      from the kernels' Python to one LLVM module, by numba
    wrappers      the C functions through which Python calls the entries
    machine_code  from those two to the extension, by LLVM and zig's C compiler

This leans on numba's calling convention and private classes, so pyproject.toml pins numba's version.
"""
