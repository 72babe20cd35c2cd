"""Write the test fixture for the current record format: one small run with one of everything."""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import hil  # noqa: E402
from hil.records.frames import FILE_NAME, FORMAT_VERSION  # noqa: E402
from hil_safety.faults import Fault  # noqa: E402
from tests.support.runs import MOTOR, Rig, failing, fingerprint  # noqa: E402


def main():
    fixture = ROOT / "tests" / "records" / "fixtures" / f"format-{FORMAT_VERSION}"
    if fixture.exists():
        sys.exit(f"{fixture} exists, and records of a released format must go on opening")
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        with contextlib.suppress(hil.RigError):
            hil.learn(MOTOR, backend=failing(Fault.DRIVER, 2, "a loose plug"), episodes=3, out=out)
        run = hil.resume(out, backend=Rig(late_every=13))
        fixture.mkdir(parents=True)
        (fixture / "expected.json").write_text(json.dumps(fingerprint(run), indent=2) + "\n")
        shutil.copy(out / FILE_NAME, fixture)
    print(fixture)


if __name__ == "__main__":
    main()
