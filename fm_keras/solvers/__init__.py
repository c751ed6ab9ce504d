"""The weights of LR, FM and FFM as NumPy arrays, and the solvers that Numba compiles to train them."""
