"""Draws docs/peers.png from the tables in docs/benchmarks.md: python plot.py"""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

DOCS = Path(__file__).parent.parent / "docs"
OURS, OURS_LIGHTER, THEIRS = "#c8553d", "#e9b3a5", "#8d99ae"
LEAD = "behind  ←  percent  →  ahead"


def table(heading: str, number: int = 0) -> pd.DataFrame:
    """The first table under a heading, with that one of each cell's numbers."""
    section = (DOCS / "benchmarks.md").read_text().split(f"# {heading}\n")[1]
    lines = re.search(r"(^\|.*\n)+", section, re.M)[0].splitlines()
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines)
    cells = pd.DataFrame(rows, columns=header).set_index(header[0])
    return cells.map(lambda cell: float((re.findall(r"\d+(?:\.\d+)?", cell) + ["nan"] * 2)[number]))


def draw_lead(ax: plt.Axes, title: str, ours: pd.Series, peers: pd.DataFrame, higher_is_better: bool = False) -> None:
    """For each data set, how many percent we are ahead of its strongest peer."""
    sign = 1 if higher_is_better else -1
    peers = peers.dropna(how="all")
    strongest = (sign * peers).idxmax(axis=1)
    leads = [sign * 100 * (ours[data] / peers.loc[data, peer] - 1) for data, peer in strongest.items()]
    names = [f"{data}\nagainst {peer}" for data, peer in strongest.items()]
    bars = ax.barh(names, leads, color=[OURS if lead > 0 else THEIRS for lead in leads])
    ax.bar_label(bars, fmt="{:+.1f}%", padding=2)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set(title=title, xlim=(-10, 10), xlabel=LEAD)


def draw_suite(ax: plt.Axes) -> None:
    """For each table, how many percent the default FM's loss is below each peer's."""
    losses = table("The suite")
    leads = 100 * (1 - losses[["CatBoost", "LightGBM"]].rdiv(losses["FM"], axis=0))
    leads = leads.sort_values("CatBoost", ascending=False)
    leads.plot.barh(ax=ax, color=[OURS, OURS_LIGHTER], width=0.8)
    for bars, peer in zip(ax.containers, leads, strict=True):
        labels = ["no score" if pd.isna(lead) else f"{lead:+.1f}%" for lead in leads[peer]]
        ax.bar_label(bars, labels, padding=2, fontsize=7)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.legend(ax.containers, [f"against {peer}" for peer in leads], loc="lower right", frameon=False)
    ax.set(title=f"{len(leads)} tables: test loss of the default FM", xlabel=LEAD, ylabel="")
    ax.use_sticky_edges = False
    ax.margins(x=0.15, y=0.01)
    ax.autoscale()


def draw_speed(ax: plt.Axes) -> None:
    seconds = table("Speed")["Whole command (s)"].drop("FFM, fm_keras from raw CSV")
    bars = ax.barh(seconds.index, seconds, color=[OURS if "fm_keras" in name else THEIRS for name in seconds.index])
    ax.bar_label(bars, fmt="{:.1f}", padding=2)
    ax.set(title="Speed: 1M rows of text to a saved model", xlabel="seconds, for four epochs on two threads")
    ax.margins(x=0.12)


def main() -> None:
    plt.rcParams.update({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False})
    panels = [["suite", "ratings"], ["suite", "lists"], ["suite", "speed"]]
    figure, axes = plt.subplot_mosaic(panels, figsize=(11, 7.5), layout="constrained")
    ratings, lists = table("Ratings"), table("Recommending", number=1)
    ratings = ratings.rename(index={"The same, with `implicit": "ml-100k-u1, with implicit"})
    lists = lists.rename(index=lambda name: name.split(",")[0], columns={"Best published": "the best published"})
    list_peers = lists.drop(columns="Recommender")
    draw_suite(axes["suite"])
    draw_lead(axes["ratings"], "Ratings: RMSE of the default FM", ratings["fm_keras"], ratings[["libFM", "myFM"]])
    draw_lead(
        axes["lists"], "Recommending: NDCG with defaults", lists["Recommender"], list_peers, higher_is_better=True
    )
    draw_speed(axes["speed"])
    for ax in axes.values():
        ax.invert_yaxis()
    figure.savefig(DOCS / "peers.png", dpi=110)


if __name__ == "__main__":
    main()
