"""Break the guard and the C core, one small change at a time, and see that the tests notice.

A survivor fails the run, unless mutate_survivors.toml says why it changes nothing.
"""

import argparse
import importlib
import importlib.util
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CORE = sorted(ROOT.glob("firmware_bridge/firmware/core/*.c"))
GUARD = [ROOT / "safety/hil_safety" / name for name in ("guard.py", "predictor.py", "sensors.py")]
GUARD_TESTS = ["tests/safety/test_guard_edges.py"]
CPU_LIMIT_S = 10  # not wall time, or a busy machine would seem to kill mutants
TIMEOUT_S = 600

# A pattern, and what to put in its place.
SWAPS = {" < ": " <= ", " <= ": " < ", " > ": " >= ", " >= ": " > ", " == ": " != ", " != ": " == "}
SWAPS |= {" + ": " - ", " - ": " + ", " * ": " + ", " & ": " | ", " | ": " & ", " += ": " -= "}
CHANGES = [(re.escape(old), new) for old, new in SWAPS.items()]
CHANGES += [(" <=? ", " > "), (" >=? ", " < "), (r"(?<=[ (])-(?=[a-z])", "")]
CHANGES += [(r"(?<![\w.])\d+(?![\w.])", rf"(\g<0> {sign} 1)") for sign in "+-"]
C_CHANGES = [
    *((" && ", " || "), (r" \|\| ", " && "), (" << ", " >> "), (" >> ", " << "), (r" \^ ", " | ")),
    *((r"\btrue\b", "false"), (r"\bfalse\b", "true"), (r"!(?=\w)", "")),
    (r"(?<=\bif \().*?(?=\) [\w{+])", "0"),
    (r"\b0x[0-9a-f]+", r"(\g<0> + 1)"),
    (r"(?m)^ +(?!return|const|for|if|case|while|uint|hil_message )(?=[\w*]).*;$", ";"),
]
PYTHON_CHANGES = [
    *((r"~(?=\()", ""), (r"\bnot ", ""), (r"\babs(?=\()", ""), (" -= ", " += ")),
    *((r"\b\d+\.\d+\b", r"(\g<0> + 1.0)"), (r"\blarger(?=\()", "min")),
    *((r"(?m)(?<= if ).*(?=:$)", constant) for constant in ("True", "False")),
    (r"(?m)(?<=    )\b(put|_trip|observe|watch|advance|_look_ahead)\(.*\)$", "pass"),
]
NOT_CODE = {".c": r"(?s:/\*.*?\*/)|#.*", ".py": r'(?s:""".*?""")|#.*|\bdef .*|\bimport .*'}


def mutants(path):
    """Each mutant's text, and its changed line with the change marked."""
    text = path.read_text()
    code = re.sub(NOT_CODE[path.suffix], lambda match: "\0" * len(match[0]), text)
    for pattern, replacement in CHANGES + (C_CHANGES if path.suffix == ".c" else PYTHON_CHANGES):
        for match in re.finditer(pattern, code):
            before, after, new = (
                text[: match.start()],
                text[match.end() :],
                match.expand(replacement),
            )
            start, end = before.rpartition("\n")[2], after.partition("\n")[0]
            label = f"{start}[[{match[0].strip()} => {new.strip()}]]{end}"
            yield before + new + after, label.split("/*")[0].split("  #")[0].strip()


def limit_cpu():
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_LIMIT_S, CPU_LIMIT_S))


@contextmanager
def core_judge():
    """Mutants of the core must give the Python device's answers, under the sanitizers."""
    from tests.firmware import builds, scenarios

    calls, due = (text.encode() for text in scenarios.transcript())
    with tempfile.TemporaryDirectory() as temporary:
        folder = builds.sources(Path(temporary))
        # The pattern gives a mutant that reads an unset variable the same fate in every run.
        gcc = [
            "gcc",
            "-w",
            "-ftrivial-auto-var-init=pattern",
            *builds.SANITIZED,
            "-I",
            folder / "core",
        ]
        builds.call(*gcc, "-c", builds.C / "harness.c", *CORE, cwd=folder)

        def judge(path, text):
            others = [other for other in folder.glob("*.o") if other.stem != path.stem]
            (folder / "mutant.c").write_text(text)
            build = [*gcc, folder / "mutant.c", *others, "-o", folder / "mutant"]
            if subprocess.run(build, capture_output=True).returncode:
                return "invalid"
            options = {"capture_output": True, "preexec_fn": limit_cpu, "timeout": TIMEOUT_S}
            done = subprocess.run(folder / "mutant", input=calls, **options)
            return "survived" if (done.returncode, done.stdout) == (0, due) else "killed"

        yield judge


def run_guard_tests(path, code):
    import pytest

    limit_cpu()
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    spec = importlib.util.spec_from_file_location(f"hil_safety.{path.stem}", path)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(code, vars(sys.modules[spec.name]))
    os.chdir(ROOT)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    sys.exit(pytest.main(["-x", "--noconftest", "-p", "no:cacheprovider", *GUARD_TESTS]))


@contextmanager
def guard_judge():
    """Mutants of the guard must fail its tests, each in a fork that has the slow imports done."""
    os.environ["NUMBA_DISABLE_JIT"] = "1"
    for module in ("pytest", "hil_safety.linear"):
        importlib.import_module(module)

    def judge(path, text):
        try:
            code = compile(text, path, "exec")
        except SyntaxError:
            return "invalid"
        child = multiprocessing.get_context("fork").Process(
            target=run_guard_tests, args=(path, code)
        )
        child.start()
        child.join(TIMEOUT_S)
        verdict = "survived" if child.exitcode == 0 else "killed"
        child.kill()
        return verdict

    yield judge


def mutate(path, judge, explained):
    """Print the survivors that have no explanation, and give their number."""
    if judge(path, path.read_text()) != "survived":
        sys.exit(f"{path.name} fails its tests with no change")
    counts, unused = Counter(), set(explained)
    for text, label in mutants(path):
        verdict = judge(path, text)
        if verdict == "survived":
            unused.discard(label)
            verdict = "explained" if label in explained else "unexplained"
        if verdict == "unexplained":
            print(f"  SURVIVED in {path.name}: {label}", flush=True)
        counts[verdict] += 1
    for label in sorted(unused):
        print(f"  explained, but not a survivor any more: {label}")
    verdicts = ("killed", "explained", "unexplained", "invalid")
    print(f"{path.name}: {', '.join(f'{counts[name]} {name}' for name in verdicts)}", flush=True)
    return counts["unexplained"]


def main():
    names = [path.name for path in CORE + GUARD]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help=f"any of: {', '.join(names)} (default: all)")
    chosen = parser.parse_args().files or names
    if unknown := set(chosen) - set(names):
        parser.error(f"no such file: {', '.join(unknown)}")
    sys.path.insert(0, str(ROOT))
    reasons = tomllib.loads((ROOT / "tools/mutate_survivors.toml").read_text())
    unexplained = 0
    for paths, make_judge in ((GUARD, guard_judge), (CORE, core_judge)):
        if paths := [path for path in paths if path.name in chosen]:
            with make_judge() as judge:
                for path in paths:
                    groups = reasons.get(path.stem, [])
                    explained = {label for group in groups for label in group["mutants"]}
                    unexplained += mutate(path, judge, explained)
    return unexplained > 0


if __name__ == "__main__":
    sys.exit(main())
