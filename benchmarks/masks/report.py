"""The race's figures as Markdown tables and as a plot."""

import numpy as np

HEADLINES = [("first", "p50"), ("cold", "mean"), ("cold", "p99"), ("warm", "mean")]
FLOOR = "copying one mask"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 10 else f"{value:.0f}"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def race_table(rows):
    header = [
        "engine",
        "done",
        "first, ms",
        "cold, µs",
        "warm, µs",
        "times guiderail's",
        "peak MB",
        "saved kB",
    ]
    lines = []
    for name, row in rows.items():
        own, ours = row["own"], row["guiderail"]
        spreads = [" / ".join(map(number, own[key].values())) for key in ("first", "cold", "warm")]
        ratios = " / ".join(number(own[key][figure] / ours[key][figure]) for key, figure in HEADLINES)
        size = "" if own["size"] is None else number(own["size"] / 1e3)
        if name == FLOOR:
            lines.append([name, "", "", "", spreads[2], "", "", ""])
        else:
            ratios = "" if name == "guiderail" else ratios
            lines.append(
                [name, f"{row['done']}/{row['tried']}", *spreads, ratios, number(own["peak"] / 1e6), size]
            )
    return table(header, lines)


def plot_race(races, path):
    """Draw the headline figures of some races, given by title."""
    from matplotlib.figure import Figure

    panels = [("first", "p50", "first mask, median (ms)")]
    panels += [(key, "mean", f"{key} token, mean (µs)") for key in ("cold", "warm")]
    figure = Figure(figsize=(11, 2.4 * len(races)), layout="constrained")
    grid = figure.subplots(len(races), len(panels), sharey="row", squeeze=False)
    for (title, rows), axes in zip(races.items(), grid, strict=True):
        names = [name for name in rows if name != FLOOR]
        for (key, statistic, label), axis in zip(panels, axes, strict=True):
            values = np.array([rows[name]["own"][key][statistic] for name in names])
            colours = ["#d95f02" if name.startswith("guiderail") else "#8d99ae" for name in names]
            axis.bar_label(axis.barh(names, values, color=colours, log=True), map(number, values), padding=3)
            axis.set(title=f"{title}: {label}", xlim=(values.min() / 3, values.max() * 5))
            axis.spines[["top", "right"]].set_visible(False)
        axes[0].invert_yaxis()
    figure.savefig(path, dpi=100)
