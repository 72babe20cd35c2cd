"""The study as one page that needs no other file, and as one picture."""

from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

from hil.experiments.study import bench
from hil.experiments.study.comparison import Comparison
from hil.experiments.study.landscape import SHOWN
from hil.reports import charts
from hil.reports.report import Chapter, write_page
from hil.reports.study import figures
from hil.reports.verdict import Verdict, counted

PAGE_NAME, PICTURE_NAME = "study.html", "study.png"
HEAD = ("Form", "First cost", "Final cost", "Over LQR's", "Unstable", "Aborted", "Rate", "Noise")
_LANDSCAPES = {"state-feedback": ("Fig. 8", "gain"), "youla": ("Fig. 9", "weight")}


def table(summary: dict[str, dict[str, float]]) -> list[tuple[str, ...]]:
    cells = """{first_cost:.4g} {final_cost:.4g} {final_cost_over_lqr:.3g} {unstable_episodes:,}
        {aborted_episodes:,} {rate:.3g} {perturbation:.3g}"""
    return [(name, *cells.format_map(numbers).split()) for name, numbers in summary.items()]


def draw(study: Comparison, folder: Path) -> None:
    with matplotlib.style.context(["default", charts.STYLE]):
        write_page(folder / PAGE_NAME, study.task, _verdict(study), _sections(study))
        _picture(study).savefig(folder / PICTURE_NAME, dpi=90)


def _verdict(study: Comparison) -> Verdict:
    summary, seeds = study.summary, len(study.outcomes["youla"].curve)
    best = min(summary, key=lambda name: summary[name]["final_cost"])
    unstable = [name for name, numbers in summary.items() if numbers["unstable_episodes"]]
    return Verdict(
        "mixed" if summary[best]["unstable_episodes"] else "good",
        f"{best} ends best, at {summary[best]['final_cost_over_lqr']:.2g} times the LQR's cost",
        [
            f"REINFORCE with {counted(seeds, 'seed')} of {counted(study.marks[-1], 'iteration')}. "
            f"The LQR costs {study.lqr_cost:.4g}, and no torque {study.idle_cost:.4g}.",
            f"Unstable episodes: {', '.join(unstable) or 'none'}.",
        ],
    )


def _sections(study: Comparison) -> list[Chapter]:
    numbers = Chapter(
        "The four forms",
        f"A cost is the mean over seeds and {bench.BALLS} balls. An episode counts as at most "
        f"{bench.CEILING:g} times the cost of no torque, as does one that the guard aborted.",
        f"Each form chose its rate and noise from the same {len(study.outcomes['youla'].tuning)} "
        f"pairs, on {len(bench.TUNING_SEEDS)} other seeds.",
    )
    numbers.head, numbers.rows = HEAD, table(study.summary)
    learning = Chapter("Learning (Fig. 6)", "A line is the mean of the seeds, a band their range.")
    with learning.chart("Each form's expected cost by iteration") as axes:
        figures.learning_curves(axes, study)
    with learning.chart("Each form's share of unstable episodes by iteration") as axes:
        figures.instability(axes, study)
    catches = Chapter("Final controllers (Fig. 7)", "The median seed, on the middle ball.")
    for signal, count in (
        ("angle_rad", len(study.task.regulated)),
        ("applied_nm", study.task.shape[1]),
    ):
        for axis in range(count):
            with catches.chart(f"Each final controller's {signal} over time") as axes:
                figures.catches(axes, study, signal, axis)
    landscapes = Chapter(
        "Cost landscapes (Figs. 8 and 9)",
        "Two state gains around the LQR's, and Q's last two weights around those learned. "
        f"Costs above {SHOWN:g} times that at the cross are left out, and are grey if unstable.",
    )
    for name, found in study.landscapes.items():
        with landscapes.chart(f"The cost over two parameters of {name}") as axes:
            figures.landscape(axes, found, _LANDSCAPES[name][1])
            axes.set_title(f"{name}: {found.nonconvex_share:.1%} of chords are not convex")
    return [numbers, learning, catches, landscapes]


def _picture(study: Comparison) -> Figure:
    figure = Figure(figsize=(11, 7), layout="constrained")
    (curves, catches), bottom = figure.subplots(2, 2)
    figures.learning_curves(curves, study)
    figures.catches(catches, study, "angle_rad", 0)
    curves.set_title("Fig. 6: learning", pad=22)
    catches.set_title("Fig. 7: final controllers", pad=22)
    for axes, (name, (title, what)) in zip(bottom, _LANDSCAPES.items(), strict=True):
        axes.set_visible(name in study.landscapes)
        if name in study.landscapes:
            figures.landscape(axes, study.landscapes[name], what)
            axes.set_title(f"{title}: {name}")
    return figure
