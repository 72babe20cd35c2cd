"""A run in a few sentences, for the terminal and the head of the report."""

import shlex
from typing import Literal, NamedTuple

import numpy as np

from hil.records.live import is_open
from hil.records.run import Run
from hil.runtime.episode import Episode
from hil.tasks.objective import FIT_TICKS, slope_weights
from hil.tasks.task import Catch
from hil_safety.lanes import Array

CLEAR_FALL = 0.8  # a cost under this share of the first is more than the luck of the ball
LATE_SHARE = 0.001  # more late ticks than this are worth a look


class Verdict(NamedTuple):
    tone: Literal["good", "mixed", "bad"]
    headline: str
    details: list[str]


def verdict(run: Run) -> Verdict:
    summary, ending = run.summary, run.ending
    first, final = summary["first_cost"], summary["final_cost"]
    done, finished = counted(len(run), "episode"), np.flatnonzero(np.isfinite(run.costs))
    fell = first is not None and first - final > (1 - CLEAR_FALL) * abs(first)
    if first is None:
        progress = "No episode ran to its end."
    elif not run.header["learns"] or len(finished) == 1:
        progress = f"The mean cost was {np.nanmean(run.costs):.4g} in {done}."
    else:
        went = "fell" if fell else "did not clearly fall:"
        progress = f"The cost {went} from {first:.4g} to {final:.4g} in {done}."
    details = [_outcome(run, run.episode(finished[-1]))] if len(finished) else []
    details.append(
        "{unstable_episodes:,} unstable and {aborted_episodes:,} aborted episodes, {}; "
        "{late_ticks:,} of {ticks:,} ticks late.".format(
            counted(summary["faults"], "fault"), **summary
        )
    )
    if median_us := summary["round_trip_median_us"]:
        p99_us = summary["round_trip_p99_us"]
        tail = f"99% were within {p99_us:g} us" if p99_us else "over 1% were late"
        details.append(f"A round trip took {median_us:g} us at the median; {tail}.")
    if ending and ending["reason"] == "done":
        troubles = ("unstable_episodes", "aborted_episodes", "faults")
        clean = not any(summary[key] for key in troubles)
        clean = clean and summary["late_ticks"] <= LATE_SHARE * summary["ticks"]
        if summary["converged"]:
            details.insert(0, "The learner converged: it expects no further gain.")
        if first is None:
            return Verdict("bad", progress, details)
        good = clean and (fell or not run.header["learns"])
        return Verdict("good" if good else "mixed", progress, details)
    if not ending and is_open(run.session["live"]):
        return Verdict("mixed", f"Still running, after {done}.", [progress, *details])
    if run.header["learns"]:
        details.append(f"To carry on: hil learn --resume {shlex.quote(str(run.folder))}")
    if ending and ending["reason"] == "failed":
        return Verdict("bad", f"Stopped after {done}: {ending['message']}", [progress, *details])
    how = "Interrupted" if ending else "Unfinished"
    return Verdict("mixed", f"{how} after {done}.", [progress, *details])


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def _outcome(run: Run, episode: Episode) -> str:
    angle, (target, arrival) = episode.run.angle_rad, episode.ball
    torque_share = np.abs(episode.run.applied_nm) / run.session["limits"]["torque_nm"]
    torque = f"with at most {torque_share.max():.0%} of the torque limit"
    if not isinstance(run.task.maneuver, Catch):
        return f"The last step ended {_sizes(angle[-1] - target)} rad from its target, {torque}."
    near = angle[arrival - FIT_TICKS : arrival + FIT_TICKS + 1]
    return (
        f"The last catch was {_sizes(angle[arrival] - target)} rad from its target and moving at "
        f"{_sizes(slope_weights() @ near / run.task.period_s)} rad/s, {torque}."
    )


def _sizes(values: Array) -> str:
    return ", ".join(f"{abs(value):.2g}" for value in values)
