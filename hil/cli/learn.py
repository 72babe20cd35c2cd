"""Learn a controller, in simulation or on a rig."""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", nargs="?", metavar="TASK", help="a TOML file or a shipped task (default: lab)")
    add(
        "--backend",
        default="sim",
        help="sim (default), a serial port, ipc://PATH or tcp://HOST:PORT",
    )
    add("--parameterization", default="youla", metavar="P", help="youla (default) or paper-youla")
    add("--learner", metavar="L", help="trajectory (default), reinforce, cma or module:attribute")
    add("--cost", metavar="MODULE:ATTRIBUTE", help="your own function of an episode")
    add(
        "--model", type=Path, metavar="FILE", help="a model from `hil identify`, for the task's own"
    )
    add("--episodes", type=int, metavar="N", help="at most this many (default: the learner's own)")
    add("--seed", type=int, default=0, help="of the balls, the learner and simulated noise")
    add("--out", type=Path, metavar="RUN", help="a new folder (default: one under runs/)")
    add("--keys", type=Path, help="the CURVE keys, for a rig on another machine")
    add("--json", action="store_true", help="print the summary as one JSON object")


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from hil.learning.learn import learn
    from hil.records.picture import draw
    from hil.runtime.episode import Episode
    from hil.tasks import load_task
    from hil_safety.faults import InputError

    if args.task is None and args.backend != "sim":
        raise InputError("a rig needs a TASK, which gives its limits")
    task = load_task(args.task or "lab", args.model)
    tqdm.monitor_interval = 0  # no second thread beside the tick loop
    with tqdm(unit=" episodes", disable=None, leave=False) as bar:

        def show(episode: Episode, total: int) -> None:
            bar.total = total
            finished = episode.outcome == "finished"
            bar.set_postfix_str(
                f"cost {episode.cost:.4g}" if finished else episode.outcome, refresh=False
            )
            bar.update()

        options = (
            "backend",
            "parameterization",
            "learner",
            "cost",
            "episodes",
            "seed",
            "out",
            "keys",
        )
        result = learn(task, on_episode=show, **{name: getattr(args, name) for name in options})
    picture, summary = draw(result), result.summary
    if args.json:
        print(json.dumps(summary))
        return
    if summary["final_cost"] is not None:
        print(
            "Cost {first_cost:.4g} at first, {final_cost:.4g} in episode {episodes}.".format_map(
                summary
            )
        )
    print(
        "{unstable_episodes} unstable, {aborted_episodes} aborted, {faults} faults; "
        "{late_ticks} of {ticks} ticks late.".format_map(summary)
    )
    print(f"Run: {result.folder}\nPicture: {picture}")
