"""The scikit-learn level: raw data in."""

from fm_keras.estimators.classifier import FMClassifier as FMClassifier
from fm_keras.estimators.leaves import GBDTLeaves as GBDTLeaves
from fm_keras.estimators.regressor import FMRegressor as FMRegressor
