from collections.abc import Sequence

from fm_keras.layers import AnovaKernel
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import DEEP_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("deepfm", penalty=DEEP_PENALTY)
def DeepFM(
    graph: Graph, factors: int = 32, hidden: Sequence[int] = (256, 256), dropout: float = 0.2, batch_norm: bool = True
) -> list[Tensor]:
    """DeepFM: y = b + sum_i w_i x_i + sum_{f<g} <v_f, v_g> + MLP(v_1, ..., v_F).

    An FM and a deep network share one set of vectors.

    Shapes: V is `(n, k)`, and the MLP takes F k inputs. Parameters: 1 + n + n k + the MLP's.
    Paper: Guo, Tang, Ye, Li and He, "DeepFM", IJCAI 2017.

    >>> DeepFM(10, factors=4, hidden=[]).count_params()
    91
    """
    vectors = graph.field_vectors(factors)
    return [graph.linear(), AnovaKernel(2)(vectors), graph.mlp(vectors, hidden, dropout, batch_norm)]
