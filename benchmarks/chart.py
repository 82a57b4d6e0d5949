"""Draws each row's ratio from the files that `python -m benchmarks --json` writes."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

FASTER, SLOWER, SWEPT = "#2f6fb0", "#c4452d", "#222222"
TICKS = (0.5, 1, 2, 4, 8, 16)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("fixed", type=Path, help="a run of the fixed rows")
    parser.add_argument("swept", type=Path, help="a run of the same rows with --sweep")
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    fixed, swept = (json.loads(path.read_text())["sets"] for path in (options.fixed, options.swept))
    fixed = {name: described for name, described in fixed.items() if f"{name}, swept" in swept}
    sets = [*fixed.values(), *swept.values()]
    if not fixed or not all(row["ratio"] for each in sets for row in each["rows"].values()):
        parser.error("the runs must share a set, and have a ratio for every row")
    draw(fixed, swept).savefig(options.picture, dpi=110)


def draw(fixed: dict[str, Any], swept: dict[str, Any]) -> plt.Figure:
    """A bar for each fixed row, and on it a dot for each row that was drawn in its place."""
    heights = [len(described["rows"]) + 0.4 for described in fixed.values()]
    figure, panels = plt.subplots(
        len(fixed),
        figsize=(9.5, 1 + 0.27 * sum(heights)),
        sharex=True,
        squeeze=False,
        height_ratios=heights,
        layout="constrained",
    )
    for (panel,), (name, described) in zip(panels, fixed.items()):
        ratios = {row: figures["ratio"] for row, figures in described["rows"].items()}
        colours = [FASTER if ratio >= 1 else SLOWER for ratio in ratios.values()]
        panel.barh(list(ratios), [r - 1 for r in ratios.values()], 0.6, 1, color=colours, alpha=0.7)
        for k, figures in enumerate(swept[f"{name}, swept"]["rows"].values()):
            colour = SWEPT if figures["ratio"] >= 1 else SLOWER
            panel.plot(figures["ratio"], k % len(ratios), "o", color=colour, markersize=3.5)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_xscale("log")
        panel.set_xticks(TICKS, [f"{tick}x" for tick in TICKS])
        panel.set_title(f"{name}: {described['geometric_mean']:.2f}x", loc="left", fontsize=10)
        panel.minorticks_off()
        panel.invert_yaxis()
        panel.tick_params(labelsize=8.5)
        panel.grid(axis="x", alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    panel.set_xlabel("speed over the fastest peer (bars: fixed rows; dots: drawn rows)")
    return figure


if __name__ == "__main__":
    main()
