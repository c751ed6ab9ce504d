"""All that the estimators, retrieval and the commands need from the packages that import TensorFlow.

They import this module inside the function that needs it, so that LR, FM and FFM never wait for TensorFlow.
"""

# ruff: noqa: E402
from fm_keras.core import banners

banners.import_tensorflow()

from keras import ops as ops

from fm_keras import models as models  # importing a builder registers its name
from fm_keras.distributed.workers import Workers as Workers
from fm_keras.serving import export as serving
from fm_keras.serving import recommender as recommender_serving
from fm_keras.tensorflow.builder import build as build
from fm_keras.tensorflow.joined import ByLabel as ByLabel
from fm_keras.tensorflow.joined import OneVsRest as OneVsRest
from fm_keras.tensorflow.model import FactorizationModel as FactorizationModel
from fm_keras.tensorflow.saving import load as load

export, next_version, Catalogue = serving.export, serving.next_version, serving.Catalogue
export_recommender = recommender_serving.export
