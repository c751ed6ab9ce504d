"""How several workers find each other and exchange arrays."""
