"""Feature interactions as Keras layers. Each works in any Keras model, on TensorFlow or JAX.

In their shapes, F is the number of fields and k the length of a vector. *Entries* are a dict of `ids`, `fields` and
`values`, which `EntriesFromIds` makes. Every layer also takes Keras's own arguments, such as `name` and `dtype`.
"""

from fm_keras.layers.attention import AttentionalCross as AttentionalCross
from fm_keras.layers.bilinear import BilinearCross as BilinearCross
from fm_keras.layers.bilinear import BilinearProducts as BilinearProducts
from fm_keras.layers.compressed import CompressedInteraction as CompressedInteraction
from fm_keras.layers.cross import CrossLayer as CrossLayer
from fm_keras.layers.cross_network import CrossNetwork as CrossNetwork
from fm_keras.layers.field_aware import FieldAwareCrossLayer as FieldAwareCrossLayer
from fm_keras.layers.field_weighted import FieldWeightedCross as FieldWeightedCross
from fm_keras.layers.funnel import Funnel as Funnel
from fm_keras.layers.hashed_pairs import HashedPairs as HashedPairs
from fm_keras.layers.history import Dice as Dice
from fm_keras.layers.history import HistoryAttention as HistoryAttention
from fm_keras.layers.ids import EntriesFromIds as EntriesFromIds
from fm_keras.layers.mixture import Mixture as Mixture
from fm_keras.layers.pooling import AnovaKernel as AnovaKernel
from fm_keras.layers.pooling import BiInteraction as BiInteraction
from fm_keras.layers.self_attention import FieldAttention as FieldAttention
from fm_keras.layers.squeeze_excitation import SqueezeExcitation as SqueezeExcitation
from fm_keras.layers.streams import BilinearFusion as BilinearFusion
from fm_keras.layers.streams import StreamGate as StreamGate
from fm_keras.layers.tables import FieldEmbedding as FieldEmbedding
from fm_keras.layers.tables import Linear as Linear

crossLayer = CrossLayer  # the spelling that many tutorials use
