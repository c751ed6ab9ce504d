"""More training for a trained model, which is what `partial_fit` and `train --resume` do."""
