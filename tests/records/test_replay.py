import numpy as np
import pytest

import hil
from hil import InputError, RigError, Run
from hil.records.frames import Tag
from hil.records.replay import replay
from hil_safety.faults import Fault
from tests.support.runs import MOTOR, Spring, Wander, command, failing, rewritten


def test_late_ticks_replay(late, capsys):
    status, answer, _ = command(capsys, "replay", late.folder, "--json")
    assert (status, answer["agrees"], answer["late_ticks"]) == (0, True, 3 * (159 // 13))


def test_several_axes_replay(two_sensors):
    assert replay(two_sensors) is None


@pytest.mark.parametrize(
    ("signal", "tick", "found"),
    [
        ("angle", 77, 77),
        ("angle", -3, -3),  # while it settles
        ("angle", 170, 170),  # while it homes
        ("applied", 77, 78),  # the next sample reports it
        ("commanded", 77, 77),
        ("requested", 77, 77),
    ],
)
def test_the_least_alteration_is_found(late, tmp_path, capsys, signal, tick, found):
    def alter(kind, index, entry):
        if (kind, index) == (Tag.TICKS, 1):
            entry[signal].view(f"i{entry[signal].itemsize}")[late.episode(1).start + tick] += 1

    status, out, _ = command(capsys, "replay", rewritten(late, tmp_path / "altered", alter))
    assert (status, f"episode 1 first differs at tick {found}:" in out) == (1, True)


def test_replay_uses_the_stored_coefficients_and_not_the_task(late, tmp_path):
    def other_model(kind, index, entry):
        if kind == Tag.START:
            entry["task"]["model"]["b"] = [[0.0], [30.0]]

    def other_weights(kind, index, entry):
        if (kind, index) == (Tag.TICKS, 2):
            entry["controller"]["data"]["weights"] *= 1 + 1e-12

    assert replay(Run(rewritten(late, tmp_path / "model", other_model))) is None
    assert replay(Run(rewritten(late, tmp_path / "weights", other_weights))).episode == 2


def test_a_fault_replays(tmp_path):
    with pytest.raises(RigError):
        hil.learn(MOTOR, backend=failing(Fault.REBOOT, 1), out=tmp_path / "run")
    run = Run(tmp_path / "run")
    assert (run.summary["faults"], len(run.episode(0).run), replay(run)) == (1, 51, None)


def test_an_abort_and_the_homing_after_it_replay(tmp_path):
    class Reckless(Wander):
        def ask(self):
            return np.where(np.arange(len(self.best)) < 8, 500.0, 0.0)

    run = hil.learn(MOTOR, learner=Reckless, episodes=1, out=tmp_path / "run")
    assert (run.episode(0).outcome, replay(run)) == ("aborted", None)
    assert len(run.episode(0).ticks) > run.episode(0).end


def test_the_users_own_controller_replays_only_when_named(tmp_path, capsys):
    run = hil.run(Spring(), MOTOR, out=tmp_path / "run")
    status, _, err = command(capsys, "replay", run.folder)
    assert (status, "give it again with --controller" in err) == (2, True)
    assert (
        command(capsys, "replay", run.folder, "--controller", "tests.support.runs:Spring")[0] == 0
    )
    with pytest.raises(InputError, match="your own code"):
        run.controller  # noqa: B018
    status, answer, err = command(capsys, "export", run.folder, "--json")
    assert (status, len(answer["files"]), "No controller.json" in err) == (0, 2, True)
