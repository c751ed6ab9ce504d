"""How a model learns: the fit loop, its two engines, checkpoints and several workers."""
