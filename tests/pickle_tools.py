"""What the pinned pickles are asked. The same questions were put to the release that wrote each one."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator


class Stumps(BaseEstimator):
    """Stands in for scikit-learn's trees, whose pickles open only in the version that wrote them."""

    def fit(self, matrix, labels):
        self.features_ = np.argsort(-np.asarray(matrix.sum(axis=0)).ravel(), kind="stable")[:6]
        return self

    def apply(self, matrix):
        return matrix[:, self.features_].toarray() > 0


def answers(thing, rows):
    """What an object gives for these rows, as plain lists by the name of the call."""
    match type(thing).__name__:
        case "FMClassifier":
            classes = thing.classes_ if isinstance(thing.classes_, list) else [thing.classes_]
            return {
                "predict_proba": thing.predict_proba(rows).tolist(),
                "predict": thing.predict(rows).tolist(),
                "classes": [one.tolist() for one in classes],
                "columns": thing.feature_names_in_.tolist(),
            }
        case "FMRegressor" | "FactorizationModel":
            return {"predict": thing.predict(rows).tolist()}
        case "FeatureEncoder":
            return {"features": thing.entries(thing.transform(rows)).to_matrix(thing.n_features).toarray().tolist()}
        case "GBDTLeaves":
            return {"transform": thing.transform(rows).to_numpy().tolist()}
        case "Recommender":
            history = pd.DataFrame({"user": "newcomer", "item": ["i3", "i7"], "time": ["2024-04-01", "2024-04-02"]})
            lists = thing.recommend([*rows["user"][:3], "newcomer"], 5, history)
            similar = thing.similar(["i3"], 3)
            return {"lists": lists.to_numpy().tolist(), "similar": similar.to_numpy().tolist()}
        case "Retriever":
            return {"lists": thing.recommend(rows[:3].drop(columns=["item", "kind"]), 5).to_numpy().tolist()}
    raise TypeError(type(thing))
