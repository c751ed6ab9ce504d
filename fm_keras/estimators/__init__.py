"""Raw data in, a trained model out: the scikit-learn estimators, and the trainer that the commands share with them."""
