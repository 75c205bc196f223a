"""The study's kinds of figure, drawn from rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from dxext import plots
from dxext.driver import METHODS
from dxext.reference.report import COLOURS, NAMES, Row
from dxext.tensors import to_numpy, to_tensor
from experiments.aids import case_of
from experiments.tables import select

TITLES = {
    "poisson": "Poisson",
    "well": "Infinite well",
    "oscillator": "Oscillator",
    "kh": "Kramers-Henneberger",
}
DASHES = {"bc": ":", "fb": "-", "og": "--", "fn": "-."}
ERROR = "relative $L^2$ error"


def draw(experiment: str, rows: Sequence[Row], out: Path) -> list[Path]:
    """Save the figures of an experiment's first seed."""
    rows, paths = select(rows, seed=rows[0]["seed"]), []
    for name, figure in _figures(experiment, rows):
        paths.append(out / f"{experiment}_{name}.png")
        plots.finish(figure, paths[-1], dpi=200)
    return paths


def _figures(experiment: str, rows: Sequence[Row]) -> Iterator[tuple[str, Figure]]:
    line, plane = select(rows, dim=1), select(rows, dim=2)
    if experiment == "ablation":
        yield "heat_map", heat_map(rows)
    elif experiment == "kh-alpha":
        yield "potentials", dressed(rows, "alpha")
    elif experiment == "kh":
        yield "potential", dressed(select(rows, data=0.5), "state")
        yield "states", states(select(rows, data=0.25))
    elif experiment in ("well", "oscillator"):
        yield "states", states(_one_per_method(line, ("og", "fb")))
        yield "maps", maps(_one_per_method(plane, ("og", "fb")))
        yield "histories", histories([row for row in rows if not any(row["nodes"])])
    elif experiment == "poisson":
        yield "maps", maps(plane)
        yield "histories", histories(rows)
    elif experiment == "recipe":
        usual = select(rows, width=None, distribution="uniform")
        yield "histories", histories([row for row in usual if not any(row["nodes"])])
    elif experiment == "no-data":
        yield "histories", histories(rows)
    else:
        yield ("states", states(rows)) if line else ("maps", maps(rows))
        yield "histories", histories(rows)


def _one_per_method(rows: Sequence[Row], techniques: Sequence[str]) -> list[Row]:
    """Keep for each method the first of ``techniques`` that it was run with."""
    choices = ([select(rows, method=m, technique=t) for t in techniques] for m in METHODS)
    return [row for options in choices for row in next(filter(None, options), [])]


def _grouped(rows: Sequence[Row], *keys: str) -> list[list[Row]]:
    values = dict.fromkeys(tuple(row[key] for key in keys) for row in rows)
    return [select(rows, **dict(zip(keys, value, strict=True))) for value in values]


def _label(row: Row) -> str:
    return f"{NAMES[row['method']]}, {row['technique'].upper()}"


def _title(row: Row) -> str:
    state = "" if row["state"] is None else f", n = {row['state']}"
    return f"{row['dim']}-D {TITLES[row['problem']]}{state}"


def _legend(figure: Figure) -> Figure:
    pairs = (zip(*axes.get_legend_handles_labels()[::-1], strict=True) for axes in figure.axes)
    handles = {label: handle for pair in pairs for label, handle in pair}
    columns = min(len(handles), int(figure.get_figwidth() / 1.6))
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=columns)
    return figure


def states(rows: Sequence[Row]) -> Figure:
    """Draw each state on the exact one, above its error."""
    groups = _grouped(rows, "state")
    figure, axes = plots.panels(2, len(groups), size=(3.2, 2.5))
    for group, (top, bottom) in zip(groups, axes.T, strict=True):
        x, exact = group[0]["picture"]["ticks"][0], np.array(group[0]["picture"]["exact"])
        top.plot(x, exact, color="0.8", linewidth=5, label="exact")
        for row in group:
            u, truth = np.array(row["picture"]["u"]), np.array(row["picture"]["exact"])
            dashes = (0, (1, 0)) if row is group[0] else (0, (4, 2 + 3 * group.index(row)))
            colour = COLOURS[row["method"]]
            aligned = u if truth @ exact >= 0 else -u
            top.plot(x, aligned, color=colour, linestyle=dashes, label=_label(row))
            bottom.semilogy(x, np.abs(u - truth).clip(1e-17), color=colour, linewidth=0.8)
        top.set_title(_title(group[0]), fontsize=10)
        bottom.set_xlabel("$x$")
    axes[0, 0].set_ylabel("solution")
    axes[1, 0].set_ylabel("absolute error")
    return _legend(figure)


def maps(rows: Sequence[Row]) -> Figure:
    """Draw each exact solution above the error of every run on it."""
    groups = _grouped(rows, "state") if rows[0]["state"] else _grouped(rows, "method")
    figure, axes = plots.panels(1 + max(map(len, groups)), len(groups), size=(3.1, 2.5))
    for group, column in zip(groups, axes.T, strict=True):
        first = group[0]["picture"]
        ticks = list(map(np.array, first["ticks"]))
        plots.draw_map(column[0], ticks, np.array(first["u"]), signed=True)
        column[0].set_title(f"{_title(group[0])}\n{_label(group[0])}", fontsize=9)
        for row, panel in zip(group, column[1:], strict=False):
            error = np.subtract(row["picture"]["u"], row["picture"]["exact"])
            plots.draw_map(panel, ticks, error, signed=True)
            panel.set_title(f"error of {_label(row)}", fontsize=9, pad=14)
    return figure


def histories(rows: Sequence[Row]) -> Figure:
    """Draw the validation residual above the true error, against time."""
    groups = _grouped(rows, "problem", "dim", "state")
    figure, axes = plots.panels(2, len(groups), size=(3.6, 2.9))
    for group, (top, bottom) in zip(groups, axes.T, strict=True):
        for row in (row for row in group if row["history"]):
            seconds, errors, scores = np.transpose(row["history"])
            style = {"color": COLOURS[row["method"]], "linestyle": DASHES[row["technique"]]}
            top.loglog(seconds, scores, label=_label(row), marker=".", markersize=4, **style)
            bottom.loglog(
                [*seconds, row["seconds"]],
                [*errors, row["rel_l2"]],
                marker=".",
                markersize=4,
                **style,
            )
        top.set_title(_title(group[0]), fontsize=10)
        top.sharex(bottom)
        bottom.set_xlabel("seconds")
        for panel in (top, bottom):
            panel.grid(alpha=0.3)
            panel.tick_params(which="minor", labelbottom=False, labelleft=False)
            # A run that ends at its first solve spans less than a decade.
            low, high = panel.get_ylim()
            panel.set_ylim(min(low, high / 10), max(high, low * 10))
        low, high = bottom.get_xlim()
        bottom.set_xlim(min(low, high / 3), max(high, low * 3))
        bottom.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        bottom.xaxis.set_major_formatter("{x:g}")
    axes[0, 0].set_ylabel("relative validation residual")
    axes[1, 0].set_ylabel(ERROR)
    return _legend(figure)


def heat_map(rows: Sequence[Row]) -> Figure:
    """Draw the error by width and depth, ours above the published."""
    figure, axes = plots.panels(2, len(METHODS), size=(3.9, 2.8))
    depths, widths = (sorted({row[key] for row in rows}) for key in ("depth", "width"))
    norm = LogNorm(min(row["rel_l2"] for row in rows), 1)
    for (key, source), line in zip((("rel_l2", "here"), ("published", "study")), axes, strict=True):
        for method, panel in zip(METHODS, line, strict=True):
            own = select(rows, method=method)
            errors = [[select(own, depth=d, width=w)[0][key] for d in depths] for w in widths]
            image = panel.imshow(errors, norm=norm, origin="lower", aspect="auto")
            for (i, j), error in np.ndenumerate(errors):
                colour = "white" if norm(error) < 0.6 else "black"
                panel.text(j, i, f"{error:.0e}", ha="center", va="center", color=colour)
            panel.set_xticks(range(len(depths)), depths)
            panel.set_yticks(range(len(widths)), widths)
            panel.set(xlabel="hidden layers", ylabel="width", title=f"{NAMES[method]}, {source}")
    figure.colorbar(image, ax=axes, label=ERROR)
    return figure


def dressed(rows: Sequence[Row], key: str) -> Figure:
    """Draw the cycle-averaged potential beside the PINN's states, one for each value of ``key``."""
    figure, ((left, right),) = plots.panels(1, 2, size=(5.0, 3.8))
    for i, row in enumerate(select(rows, method="pinn")):
        x, colour = np.array(row["picture"]["ticks"][0]), f"C{i}"
        problem = case_of("kh", 1, row["alpha"], None).problem
        potential = to_numpy(problem.v(to_tensor(x[:, None])))
        left.plot(x, potential, color=colour if key == "alpha" else "0.2")
        _level(left, x, potential.ravel(), row["energy"], colour)
        name = "α" if key == "alpha" else "n"
        label = f"{name} = {float(row[key]):g}, E = {row['energy']:.6f}"
        right.plot(x, row["picture"]["exact"], color="0.85", linewidth=4, zorder=0)
        right.plot(x, row["picture"]["u"], color=colour, label=label)
    left.set(xlabel="$x$", ylabel="energy (a.u.)", title="Cycle-averaged potential and levels")
    right.set(xlabel="$x$", ylabel="ψ", title="PINN, on finite differences in grey")
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _level(axes: Axes, x: np.ndarray, potential: np.ndarray, energy: float, colour: str) -> None:
    axes.plot(x, np.where(potential < energy, energy, np.nan), color=colour, linestyle="--")
