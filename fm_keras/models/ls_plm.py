"""The large-scale piece-wise linear model (LS-PLM), a mixture of logistic regressions."""

from fm_keras.core.errors import check_number
from fm_keras.layers import Mixture
from fm_keras.layers.base import Tensor
from fm_keras.solvers.objective import Penalty
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder(
    "ls-plm", learning_rate=lambda fields: min(0.4 / fields, 0.04), penalty=Penalty(linear_l2=1e-4, linear_prior=0.3)
)
def LSPLM(graph: Graph, regions: int = 12) -> list[Tensor]:
    """Piece-wise linear model, `p = sum_r softmax(u_r . x) sigmoid(w_r . x)`.

    Gates share each row softly among several logistic regressions. It is trained with Adam and L2, not with the paper's
    L1 and L2,1, so its weights are not sparse. It has `2 m (1 + n)` parameters.

    Paper: Gai, Zhu, Li, Liu and Wang, "Learning Piece-wise Linear Models from Large Scale Data for Ad Click
    Prediction", 2017.

    Args:
        regions: The number of regressions in the mixture, m.

    >>> LSPLM(10, regions=2).count_params()
    44
    """
    check_number("regions", regions, 2, 512, whole=True)
    return [Mixture(graph.settings.task.predicts_classes)(graph.linear(2 * regions))]
