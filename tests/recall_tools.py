"""A made-up log whose next event is known."""

import numpy as np
import pandas as pd


def walks(users=400, steps=8, first_item=0, seed=0):
    """Each user goes on to the item after their last, of 50 in a ring."""
    start = np.random.default_rng(seed).integers(50, size=users)
    user, step = np.divmod(np.arange(users * steps), steps)
    log = pd.DataFrame({"user": user, "item": first_item + (start[user] + step) % 50, "ts": step})
    return log.sample(frac=1, random_state=0)
