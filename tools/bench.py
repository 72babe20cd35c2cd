"""Measure speed, memory and learning. Run it on an otherwise idle machine."""

import argparse
import importlib
import subprocess
import sys
from pathlib import Path

TOOLS = Path(__file__).resolve().parent


def main():
    files = sorted((TOOLS / "benchmarks").glob("*.py"))
    topics = [file.stem for file in files if "\ndef run(quick" in file.read_text()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of: {', '.join(topics)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="short runs at the usual size only")
    args = parser.parse_args()
    if unknown := set(args.topics) - set(topics):
        parser.error(f"no such topic: {', '.join(unknown)}")
    if len(args.topics) != 1:
        # A process for each topic, so that none inherits another's threads, caches or priority.
        command = [sys.executable, __file__, *["--quick"] * args.quick]
        return max(subprocess.run([*command, topic]).returncode for topic in args.topics or topics)
    sys.path.insert(0, str(TOOLS.parent))
    print(f"\n# {args.topics[0]}", flush=True)
    for figure in importlib.import_module(f"tools.benchmarks.{args.topics[0]}").run(args.quick):
        print(figure, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
