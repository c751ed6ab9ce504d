"""The weights of LR, FM and FFM as NumPy arrays, and the compiled solver that trains them."""
