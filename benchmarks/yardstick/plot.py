"""Draw pijit against the fastest peer: `python plot.py RESULTS.json PICTURE.png`."""

import json
import sys
from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt

import report
from programs import PROGRAMS
from systems import MODES, PEERS


def against_the_fastest(rows: list[report.Row], program: str, mode: str) -> tuple[float, str]:
    found = (report.best(rows, program, system, mode) for system in ["pijit", *PEERS])
    own, *peers = (row for row in found if row and row["status"] == "ok")
    fastest = min(peers, key=lambda row: row["steady_s"])
    return fastest["steady_s"] / own["steady_s"], fastest["system"]


def main() -> None:
    rows = json.loads(Path(sys.argv[1]).read_text())["rows"]
    figure, panels = plt.subplots(1, 2, figsize=(9, 4), sharex=True, sharey=True)
    for mode, axes in zip(MODES, panels, strict=True):
        ratios, peers = zip(*(against_the_fastest(rows, p, mode) for p in PROGRAMS), strict=True)
        colours = ["#2a7ab0" if ratio >= 1 else "#c8642c" for ratio in ratios]
        bars = axes.barh(list(PROGRAMS), [ratio - 1 for ratio in ratios], left=1, color=colours)
        labels = [f"{ratio:.2f}x {peer}" for ratio, peer in zip(ratios, peers, strict=True)]
        axes.bar_label(bars, labels, padding=3, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlim=(0.04, 30), xlabel="speed against the fastest peer")
        axes.set_xticks([0.25, 0.5, 1, 2, 4, 8], ["¼", "½", "1", "2", "4", "8"])
        axes.set_title(f"{report.TITLES[mode]}: {geometric_mean(ratios):.2f}x")
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(sys.argv[2], dpi=110, bbox_inches="tight")


if __name__ == "__main__":
    main()
