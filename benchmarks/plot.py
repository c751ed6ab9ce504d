"""Draws docs/peers.png from the tables in docs/benchmarks.md: python plot.py"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
OURS, THEIRS = "#c8553d", "#8d99ae"


def column(heading: str, position: int) -> dict[str, float]:
    """Each row's name and first number in one column of the first table under a heading."""
    section = (DOCS / "benchmarks.md").read_text().split(f"# {heading}\n")[1]
    rows = [line.split("|")[1:] for line in re.search(r"(^\|.*\n)+", section, re.M)[0].splitlines()[2:]]
    return {row[0].strip(): float(number[0]) for row in rows if (number := re.search(r"\d+\.\d+", row[position]))}


def main() -> None:
    epochs = {name.removeprefix("FFM, "): value for name, value in column("Speed", 1).items() if name.startswith("FFM")}
    panels = {"FFM epoch, 1M rows (s)": {name: value for name, value in epochs.items() if "CSV" not in name}}
    panels |= {f"{name} log loss": column("Accuracy", i) for i, name in enumerate(("criteo", "coupon", "frappe"), 1)}
    figure, axes = plt.subplots(1, len(panels), figsize=(12, 2.9), layout="constrained")
    for ax, (title, values) in zip(axes, panels.items(), strict=True):
        names = sorted(values, key=values.__getitem__, reverse=True)
        colors = [OURS if "fm_keras" in name else THEIRS for name in names]
        (ax.barh if "epoch" in title else lambda y, x, color, ax=ax: ax.scatter(x, y, color=color))(
            names, [values[name] for name in names], color=colors
        )
        ax.set_title(title, fontsize=10)
        ax.grid(axis="y", alpha=0.2)
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(
        "Further left is better. fm_keras uses its defaults; the peers but CatBoost are tuned.", fontsize=9
    )
    figure.savefig(DOCS / "peers.png", dpi=110)


if __name__ == "__main__":
    main()
