"""Every number that decides how a model trains when the user gives none, each with its reason.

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

# ---- Held-out rows ----

FEWEST_TO_HOLD_OUT = 30  # fewer rows cannot judge anything
EPOCHS_WITHOUT_HOLD_OUT = 100  # so few rows take that many to get anywhere
HELD_OUT_SHARE, HELD_OUT_SHARE_OF_MANY = 0.2, 0.1
MANY_ROWS = 50_000  # from here, a tenth is enough to judge by
MOST_HELD_OUT_ROWS = 100_000  # which measure a difference in log loss to about 0.0002
WANTED_HELD_OUT_ROWS, MOST_FOLDS = 8000, 3  # fewer are a noisy judge, so the search then takes several splits
VISIBLE_GAIN = 1e-3  # as a share of the loss; a report calls less no better
LEAST_GAIN = 1e-4  # as a share of the loss; less counts as no better

# ---- Training until held-out rows stop improving ----

MOST_EPOCHS, PATIENCE = 40, 2
FEWEST_STEPS_IN_EPOCH = 50  # sets the batch size of small data, which Adam would otherwise cross in a few steps
SMALLEST_BATCH, LARGEST_BATCH = 16, 2048

# ---- The search of LR, FM and FFM. Costs are rough seconds on one core, as `Candidate.epoch_cost` counts them ----

QUICK_EPOCH = 0.4  # up to this cost the search uses all rows, and beyond it a sample
FEWEST_SAMPLE_ROWS = 1000
LEAST_SAMPLE_SHARE = 0.2  # a smaller sample says little about the interactions that all rows can show
LEAST_BUDGET, BUDGET_PER_ROW, MOST_BUDGET = 0.15, 2e-3, 22.0
LINEAR_BUDGET_SHARE = 0.2  # the linear model is cheap, and has only two knobs
FEWEST_TRIALS = 20  # a trial is cut short so that the budget pays for this many
FEWEST_TRIAL_EPOCHS, MOST_TRIAL_EPOCHS, TRIAL_PATIENCE = 8, 60, 3
LAST_TRIAL_FACTOR = 2.5  # the winner gets this much more time, if it was cut short while it still improved
FIRST_RATE_FACTOR = 2.0  # averaged weights bear longer steps than a builder's
STRIDES = (3.0, 3.0, 1.7)  # the factor by which each pass over the knobs turns them
KNOB_LIMITS = {
    "learning_rate": (0.004, 0.7),
    "init_stddev": (0.005, 0.2),
    "prior": (0.03, 3000),
    "l2": (3e-5, 0.3),
    "linear_prior": (0.1, 3000),
}
CLEAR_GAIN = 0.005  # the share by which interactions must beat the linear model on a sample, or in a deep model
CLEAR_STANDARD_ERRORS = 2.0  # of a gain over the linear model; deep models that gained less lost on new rows
LEAST_STANDARD_ERRORS = 1.3  # of a gain over a constant; the best of many trials often gets this far by luck
LEAST_STANDARD_ERRORS_IF_FEW = 3.0  # luck goes further where a few rows decide: the heavy ones, or the rare clicks
UNEVEN_SHARE, RARE_RATE = 0.1, 0.005
EXACT_AMOUNT_SCALE = 30.0  # tried on a large log: a count's exact value may only repeat what its bucket says
LARGE_PATIENCE = 1  # with all rows of a large log, the averaged weights' loss is smooth
LINEAR_SHARES = (1.0, 0.75, 0.5, 0.25, 0.0)  # the mixes that are tried; a tie goes to the first

# ---- A prior for each part of each column ----

SCALE_TRIALS = 8  # the gain has levelled off by then
SCALE_PATIENCE = 3  # scales that have not paid after this many are given up
LOST_PRIOR_FACTOR = 5.0  # a prior that the walk has lowered by more is taken to do nothing
FIRST_SCALE_STRIDE = 4.0
SCALE_PRICE = 0.5  # the log-likelihood that a factor of e must earn; without it, small tables overfit their judge
PASSES_IN_AVERAGE = 0.75  # averaged weights, and so their accumulators, are about this far into the run
SECOND_BUDGET_SHARE, SECOND_STRIDES = 0.35, (3.0, 1.7)  # for turning the other knobs again afterwards

# ---- The final LR, FM or FFM ----

FM_FACTORS = (32, 16)  # the most that stay quick
FFM_FACTORS, MOST_FFM_FLOATS = (16, 8, 4), 256  # with few fields, FFM can afford longer vectors than libffm's 4
MEMBERS = 4  # more gained nothing
MOST_MEMBER_WEIGHTS = 16_000_000  # of all members together: 64 MB
LARGE_MEMBERS, MOST_LARGE_MEMBER_WEIGHTS = 2, 100_000_000  # where each costs a core for long: 400 MB
MATCH_FACTORS = 128  # for a history; other items then seem to match by about 1 / 11
MATCH_WEIGHTS = (0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 11.0, 15.0)
CALIBRATION_ROWS = 100_000  # their mean prediction is within about 0.3% of that of all rows
FULLY_SEARCHED_CLASSES = 4  # more classes share the budget of this many
AVERAGES_IN_EPOCH = 4  # at most; each costs a pass over the table, so it waits for 20 entries a feature
ENTRIES_BETWEEN_AVERAGES = 20
NEGLIGIBLE_STDDEV = 2e-5  # of vectors that add nothing to a score, but that later training can grow
LATER_RATE_FACTOR = 1 / 3  # later training is not averaged, so it takes shorter steps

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
# For two classes a sampled FM is only mixed in. Alone it wins on small tables, but loses on larger logs.
SAMPLED_SHARES = (0.0, 0.25, 0.5, 0.75)
SAMPLED_PART_FACTORS, PART_SECONDS = 64, 2.0  # with half as many factors, it lost most of its gain
FEWEST_PART_ROWS, MOST_PART_ENTRIES = 5000, 1_200_000  # fewer rows cannot show its gain

# ---- The search of the other models, where one trial costs as much as the final fit ----

LADDER_STEP, MOST_LADDER_STEPS = 8.0, 3  # the penalty is multiplied or divided by this while that helps
FEWEST_LADDER_ROWS, MOST_LADDER_ROWS = 1000, 50_000
MOST_LADDER_PAIRS = 10**7  # rows times the square of the fields
SHARED_SCALE_LIMITS = (0.01, 100.0)  # of a column's prior; one label's muted column may be another's best
FUNNEL_CALIBRATIONS = 4  # a step's bias moves its label only about half as far, and the later labels too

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
RACES_IN_RUN = 8  # the candidates are compared after this share of the epochs
HELD_OUT_SHARE_OF_EVENTS, FEWEST_HELD_OUT_EVENTS = 0.05, 100
HELD_OUT_USER_LIMITS, HELD_OUT_SCORES, JUDGED_RANKS = (300, 5000), 100_000_000, 20
PASSES_OVER_NEW_EVENTS, OLD_EVENTS_PER_NEW = 3, 9
