"""Fit a model and its uncertainty to a recording, a run or a live rig."""

import argparse
import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hil.commissioning.identification.recording import Recording

_MARKS = {"point": ".", "comma": ","}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="delimited text, a .mat file, a run folder, or a TASK")
    add(
        "--out",
        type=Path,
        default=Path("model.toml"),
        metavar="MODEL.toml",
        help="for `hil learn --model` (default: model.toml); the plot goes beside it",
    )
    add("--force", action="store_true", help="replace the model file and its plot")
    add(
        "--min-fit",
        type=float,
        default=50.0,
        metavar="PERCENT",
        help="refuse a worse fit (default: 50)",
    )
    add("--json", action="store_true", help="print the summary as one JSON object")
    add = parser.add_argument_group("for a recording").add_argument
    for name in ("input", "output"):
        add(
            f"--{name}",
            action="append",
            metavar="COL",
            help="a name, or a number from 1; repeat it for more",
        )
    add("--period", type=float, metavar="SECONDS", help="default: from the time column")
    add("--time", metavar="COL", help="the time column (default: found by its name), or none")
    add("--decimal", choices=_MARKS, help="the decimal mark, if the file leaves it in doubt")
    add = parser.add_argument_group("for a TASK, whose rig is probed").add_argument
    add("--backend", help="sim (default), a serial port, ipc://PATH or tcp://HOST:PORT")
    add("--controller", metavar="MODULE:ATTRIBUTE", help="stabilises the rig while it is probed")
    add("--seconds", type=float, help="of probing at the full level (default: 20)")
    add("--seed", type=int, default=0, help="of the excitation and simulated noise")
    add("--keys", type=Path, help="the CURVE keys, for a rig on another machine")


def run(args: argparse.Namespace) -> None:
    from hil.commissioning.identification.model import PoorFitError, check_writable
    from hil.experiments.identify import identify
    from hil_safety.faults import InputError, RigError

    check_writable(args.out, args.force)
    if args.out.resolve() == Path(args.source).resolve() or args.out.suffix.lower() == ".png":
        raise InputError(f"--out {args.out} would collide with the source or the plot")
    plot = args.out.with_suffix(".png") if args.force else _vacant(args.out, ".png")
    kept: list[str] = []

    def keep(recording: "Recording") -> None:
        for stretch in recording.stretches:
            kept.append(str(_vacant(args.out, ".csv")))
            recording.write(stretch, Path(kept[-1]))

    try:
        model = identify(
            args.source,
            inputs=args.input,
            outputs=args.output,
            period_s=args.period,
            time=args.time,
            decimal=_MARKS.get(args.decimal),
            backend=args.backend,
            controller=args.controller,
            seconds=args.seconds,
            seed=args.seed,
            keys=args.keys,
            min_fit_percent=args.min_fit,
            on_probed=keep,
        )
    except PoorFitError as error:
        plot = _vacant(args.out, ".png")  # an older model keeps its own
        error.best.plot(plot)
        raise InputError(
            f"{error}. No model was written; see {', '.join([str(plot), *kept])}"
        ) from None
    except RigError as error:
        if kept:
            detail = f"while homing with the new model, so it was not written; see {kept[0]}"
            raise RigError(error.fault, detail) from None
        raise
    model.save(args.out, args.force)
    model.plot(plot, args.force)
    summary = model.summary() | {"model": str(args.out), "plot": str(plot), "recordings": kept}
    print(json.dumps(summary) if args.json else _in_words(summary))


def _vacant(beside: Path, suffix: str) -> Path:
    numbers = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    paths = (beside.with_name(f"{beside.stem}{number}{suffix}") for number in numbers)
    return next(path for path in paths if path != beside and not path.exists())


def _in_words(summary: dict[str, Any]) -> str:
    delays = ", ".join(map(str, summary["delay_ticks"]))
    lines = [
        "Order {order}; integrators: {integrators}; unstable poles: {unstable_poles}; ".format_map(
            summary
        )
        + f"delay in samples: {delays}."
    ]
    lines += [
        "  Mode at {frequency_rad_per_s:.4g} rad/s, damping ratio {damping_ratio:.2g}".format_map(
            mode
        )
        for mode in summary["modes"]
    ]
    lines.append(f"Held out of the fit, and simulated freely: {summary['held_out']}.")
    for score in summary["outputs"]:
        changes = score["change_fit_percent"]
        lines.append(
            f"  Fit of {score['output']}: {score['fit_percent']:.1f}%"
            + ("" if changes is None else f" (of its changes: {changes:.1f}%)")
        )
    lines += [f"Model: {summary['model']}", f"Plot: {summary['plot']}"]
    return "\n".join(lines + [f"Recording: {path}" for path in summary["recordings"]])
