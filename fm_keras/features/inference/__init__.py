"""Role inference: profiles each column, decides its role, and fits its encoder."""
