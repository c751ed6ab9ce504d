"""Writes ads.csv, a synthetic ad log. Run it as `python data/make_ads.py`."""

from pathlib import Path

import numpy as np
import pandas as pd

ROWS, USERS, ADS = 12_000, 200, 60
COUNTRIES = ["USA", "China", "Germany", "Brazil", "India"]
DAYS = ["Weekday", "Weekend", "Thanksgiving", "Chinese New Year", "Carnival", "Diwali", "Oktoberfest"]
HOLIDAY_OF = dict(
    zip(COUNTRIES, ["Thanksgiving", "Chinese New Year", "Oktoberfest", "Carnival", "Diwali"], strict=True)
)
AD_TYPES = ["Movie", "Game", "Food", "Travel"]
TAGS = ["sale", "new", "family", "luxury", "outdoor", "video"]


def make_ads(rows: int = ROWS, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    users = pd.DataFrame({"user": [f"u{i:03}" for i in range(USERS)], "country": rng.choice(COUNTRIES, USERS)})
    ads = pd.DataFrame(
        {
            "ad": [f"ad{i:02}" for i in range(ADS)],
            "ad_type": rng.choice(AD_TYPES, ADS),
            "tags": ["|".join(rng.choice(TAGS, rng.integers(0, 4), replace=False)) for _ in range(ADS)],
            "price": rng.lognormal(3, 0.8, ADS).round(2),
        }
    )
    tastes, appeal = rng.normal(0, 1, (USERS, len(AD_TYPES))), rng.normal(0, 0.6, ADS)

    user, ad = rng.integers(USERS, size=rows), rng.integers(ADS, size=rows)
    day = pd.Series(rng.choice(DAYS, rows, p=[0.35, 0.25, *[0.08] * 5]), name="day")
    log = pd.concat([users.iloc[user].reset_index(drop=True), day, ads.iloc[ad].reset_index(drop=True)], axis=1)
    logit = (
        -1.6
        + appeal[ad]
        + tastes[user, log["ad_type"].map(AD_TYPES.index)]
        + 2.5 * (log["country"].map(HOLIDAY_OF) == log["day"])
        + 1.2 * (log["tags"].str.contains("outdoor") & (log["day"] == "Weekend"))
        - 0.5 * (np.log(log["price"]) - 3)
    )
    return log.assign(click=(rng.random(rows) < 1 / (1 + np.exp(-logit))).astype(int))


if __name__ == "__main__":
    make_ads().to_csv(Path(__file__).with_name("ads.csv"), index=False)
