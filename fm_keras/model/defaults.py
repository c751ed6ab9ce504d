"""The defaults of the builders, the Gibbs sampler and recall, each with its reason.

Unless a comment says otherwise, a number was chosen on held-out training rows of the sets in docs/benchmarks.md.
"""

from fm_keras.solvers.objective import Beliefs, Penalty
from fm_keras.solvers.softmax.cases import Queries

# ---- A builder's settings ----

INIT_STDDEV = 0.02  # small enough that a row of 40 entries starts near the mean label
BATCH_SIZE = 256  # Keras's 32 would spend most of its time outside the step
# Every entry of a row takes a step at once, so the rate is divided by the row's length, up to a limit.
ROW_ADAGRAD_RATE, MOST_ROW_ADAGRAD_RATE = 0.8, 0.2
ADAM_RATE, MOST_ADAM_RATE = 0.1, 0.01
WIDE_MATRIX_ROW_LENGTH = 10  # a wide matrix does not tell how many entries its rows have, and is taken to be sparse
L2_BY_TASK = {"binary": 2e-3, "regression": 0.03}  # the squared error is steeper than the log loss
ADAM_PRIOR = 3.0  # Adam's steps do not shrink with the penalty, so it needs less than the solver's one for each field
DEEP_PENALTY = Penalty(l2=2e-3, prior=30, linear_prior=5)  # batch norm, or any weight on the pairs, undoes less
FIRM_PENALTY = Penalty(l2=1e-3, prior=100, linear_prior=100)  # for a network with little dropout
FAR_FROM_ZERO = 1000  # spreads; beyond, float32 would start to round a regression's differences away
COPIES_IN_TRAINING = 4  # of a table: itself, its average or Adam's moments, and the best one so far

FEWEST_STEPS_IN_EPOCH = 50  # sets the batch size of small data, which Adam would otherwise cross in a few steps
AVERAGES_IN_EPOCH = 4  # at most; each costs a pass over the table
NEGLIGIBLE_STDDEV = 2e-5  # of vectors that add nothing to a score, but that later training can grow
LATER_RATE_SHARE = 1 / 3  # later training is not averaged, so it takes shorter steps

# ---- Gibbs sampling ----

BELIEFS = Beliefs(linear_stddev=0.05, vector_stddev=0.07, confidence=1.0, init_stddev=1.0)
CHAINS, SWEEPS_IN_EPOCH, LEAST_BURN_IN = 2, 10, 20
SAMPLED_K, LONG_SAMPLED_K, ROWS_FOR_LONG_K = 15, 31, 300_000  # with the linear weight, these fill whole registers
SAMPLED_FACTORS = 128  # the mean of the samples loses about 0.0002 in RMSE when it is cut to this many
KEPT_SAMPLES = 24  # for `return_std`; they give the model's own share of the variance to within a third
SAMPLING_SECONDS, FEWEST_SAMPLING_EPOCHS, MOST_SAMPLING_EPOCHS = 15.0, 15, 50
ROWS_PER_SAMPLING_EPOCH = 300  # on fewer rows, chance in the data outweighs that of sampling
TRIAL_SAMPLING_EPOCHS = 8
MOST_SAMPLED_ENTRIES, MOST_SAMPLED_FEATURES = 20_000_000, 100_000  # beyond, AdaGrad is much quicker
MOST_SAMPLED_IDS = 4  # such as user, item, time and device; on wider tables, and real numbers, AdaGrad does better
LEAST_EVEN_SHARE = 0.5  # of the rows, that uneven weights must still count as
SQUARED_SLOPES_PER_ROW = 4.0  # what a row adds to AdaGrad's accumulators in a usual training

# ---- Recall by sampled softmax ----

RECALL_FACTORS, RECALL_MEMBERS = 128, 2  # two of half the length do as well as one, and keep two cores busy
RECALL_RATE, RECALL_FIRST_ACCUMULATOR = 0.15, 0.1
RECALL_INIT_LENGTH = 0.8  # of a vector; a short one turns too fast under a cosine
RECALL_BATCH_LIMITS = (16, 512)
OWN_SHARE_IN_HISTORY = 0.7  # sparse logs want a history to share the items' vectors, and dense ones want its own
IN_ORDER = (Queries(length=20, decay=0.8, dropout=0.2), Queries(length=50, decay=0.95, dropout=0.2))
WITHOUT_ORDER = (
    Queries(length=100, dropout=0.1, targets=8, evenness=0.4),  # suits a few thousand items that many users know
    Queries(length=50, dropout=0.1, targets=8, temperature=0.07),  # and this a long tail
)
POPULARITY_BONUSES, BONUS_PRICE = (0.0, 0.015, 0.03, 0.045), 0.01  # a cosine alone is too fond of rare items
USER_ALONE = Queries(length=0, evenness=0.4, targets=8, has_users=True)  # for `fit_positives`
FEW_REPEATS = 0.05  # of the events; with more, what a user has had is a real candidate
RECALL_CASES, RECALL_EPOCH_LIMITS = 5_000_000, (4, 20)  # the most that a run learns from
RECALL_PATIENCE = 2
RACES_IN_RUN = 8  # the candidates are compared after this share of the epochs
HELD_OUT_SHARE_OF_EVENTS, FEWEST_HELD_OUT_EVENTS = 0.05, 100
HELD_OUT_USER_LIMITS, HELD_OUT_SCORES, JUDGED_RANKS = (300, 5000), 100_000_000, 20
PASSES_OVER_NEW_EVENTS, OLD_EVENTS_PER_NEW = 3, 9
