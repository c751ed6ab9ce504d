"""What a model predicts: labels as they were written, their classes, and how they become numbers."""
