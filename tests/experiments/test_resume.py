import signal
import subprocess
import sys

import numpy as np
import pytest
import tomli_w

import hil
from hil import InputError, RigError, Run
from hil.records.frames import FILE_NAME, Tag
from hil.records.replay import replay
from hil_safety.faults import Fault
from tests.bridge.rigs import serving, wait_for
from tests.support.runs import (
    MOTOR,
    Rig,
    Wander,
    command,
    copy_cut,
    exported,
    failing,
    final_error,
)


@pytest.mark.parametrize(
    ("task", "learner", "episodes", "kills"),
    [
        (MOTOR, "trajectory", 4, 5),
        (MOTOR, "cma", 30, 5),
        (MOTOR, Wander, 6, 3),
        ("paper", "reinforce", 12, 20),
    ],
)
def test_a_run_that_is_cut_again_and_again_exports_the_same_bytes(
    tmp_path, task, learner, episodes, kills
):
    run = whole = hil.learn(task, learner=learner, episodes=episodes, seed=3, out=tmp_path / "all")
    random, first = np.random.default_rng(1), whole.frames.offsets[Tag.TICKS][0]
    # Every other kill falls between two entries, and the rest within one.
    sizes = np.sort(random.integers(first, whole.frames.end, kills)).tolist()
    for number, size in enumerate(sizes):
        if number % 2:
            starts = np.concatenate([*run.frames.offsets.values()])
            size = max(first, starts[starts <= size].max())
            size = int(random.choice(np.sort(starts[starts >= size])[:4]))
        run = hil.resume(copy_cut(run, tmp_path / str(number), size), learner=learner)
    assert run.frames.count(Tag.SESSION) > 2
    assert exported(run.folder) == exported(whole.folder)
    assert replay(run) is None


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")
def test_a_process_that_is_killed_frees_its_run(tmp_path):
    (task := tmp_path / "motor.toml").write_text(tomli_w.dumps(MOTOR))
    out, words = tmp_path / "run", ["learn", task, "--learner", "reinforce", "--episodes", "99999"]
    with subprocess.Popen([sys.executable, "-m", "hil", *words, "--out", out]) as process:
        try:
            wait_for(lambda: (out / FILE_NAME).exists() and len(Run(out, quiet=True)) > 3, 200)
            process.send_signal(signal.SIGSTOP)
            with pytest.raises(InputError, match="another process"):
                hil.resume(out)
        finally:
            process.kill()
    total = len(Run(out)) + 2
    whole = hil.learn(task, learner="reinforce", episodes=total, out=tmp_path / "whole")
    assert exported(hil.resume(out, episodes=total).folder) == exported(whole.folder)


def test_a_finished_run_takes_more_episodes(learned, tmp_path, capsys):
    short = hil.learn(MOTOR, learner="reinforce", episodes=3, out=tmp_path / "short")
    assert hil.resume(short.folder).frames.end == short.frames.end
    status, answer, _ = command(
        capsys, "learn", "--resume", short.folder, "--episodes", 6, "--json"
    )
    assert (status, answer["episodes"]) == (0, 6)
    assert exported(short.folder) == exported(copy_cut(learned, tmp_path / "whole"))


def test_a_converged_run_goes_on_only_when_asked(tmp_path):
    class Content(Wander):
        converged = False

        def tell(self, episode):
            self.converged = True

    run = hil.learn(MOTOR, learner=Content, episodes=9, out=tmp_path / "run")
    assert len(run) == len(hil.resume(run.folder, learner=Content)) == 1
    assert len(hil.resume(run.folder, learner=Content, episodes=3)) == 3


@pytest.mark.parametrize("culprit", ["cost", "learner"])
def test_an_episode_outlives_the_users_code_that_fails_after_it(tmp_path, culprit):
    broken = {culprit}

    def cost(episode):
        if "cost" in broken and episode.index == 2:
            raise ZeroDivisionError
        return final_error(episode)

    class Learner(Wander):
        def tell(self, episode):
            if "learner" in broken and episode.index == 2:
                raise ZeroDivisionError
            super().tell(episode)

    rig, own = Rig(), {"learner": Learner, "cost": cost}
    with pytest.raises(InputError, match="ZeroDivisionError"):
        hil.learn(MOTOR, backend=rig, episodes=4, out=tmp_path / "run", **own)
    assert Run(tmp_path / "run").episode(2).outcome == "finished"
    broken.clear()
    run = hil.resume(tmp_path / "run", backend=rig, **own)
    assert rig.throws == len(run) == 4
    assert run.costs.tolist() == [final_error(episode) for episode in run.episodes()]


def test_a_link_resumes_at_its_address_and_repeats_nothing(tmp_path):
    def leave(episode, _):
        if episode.index == 1:
            raise KeyboardInterrupt

    rig, out = hil.load_task(MOTOR).simulated_rig(), tmp_path / "run"
    with serving(rig, "tcp://127.0.0.1:0", lockstep=True) as address:
        with pytest.raises(KeyboardInterrupt):
            hil.learn(MOTOR, backend=address, learner="cma", episodes=4, out=out, on_episode=leave)
        before = Run(out).arrays()["angle_rad"]
        run = hil.resume(out)
    assert rig.episodes == len(run) == 4
    np.testing.assert_array_equal(run.arrays()["angle_rad"][: len(before)], before)
    assert replay(run) is None


def test_an_episode_that_a_fault_cut_short_is_tried_again(tmp_path):
    with pytest.raises(RigError):
        hil.learn(MOTOR, backend=failing(Fault.DRIVER, 2), episodes=3, out=tmp_path / "run")
    run = hil.resume(tmp_path / "run", backend=Rig())
    assert run.facts["outcome"].tolist() == ["finished", "fault", "finished"]
    assert run.episode(1).ball == run.episode(2).ball
    np.testing.assert_array_equal(run.episode(1).parameters, run.episode(2).parameters)
    assert replay(run) is None


def test_a_learner_that_has_changed_is_noticed(tmp_path, caplog):
    class Unseeded(Wander):
        def ask(self):
            return self.best + 0.01 * np.random.default_rng().random(len(self.best))

    run = hil.learn(MOTOR, learner=Unseeded, episodes=2, out=tmp_path / "run")
    hil.resume(run.folder, learner=Unseeded, episodes=3)
    assert caplog.text.count("asks for other parameters than ran in episode 0") == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--episodes", 2], "has 6 episodes already"),
        (["--learner", "cma"], "its learner is reinforce, not cma"),
        (["--cost", "math:fabs"], "its cost is the task's own"),
        (["--seed", 0], "keeps the run's own seed"),
        (["lab"], "keeps the run's own task"),
    ],
)
def test_a_resume_cannot_change_the_run(run, capsys, words, cause):
    status, _, err = command(capsys, "learn", "--resume", run.folder, *words)
    assert (status, cause in err, Run(run.folder).frames.end) == (2, True, run.frames.end)


def test_a_resume_needs_the_same_rig(run, late, tmp_path):
    with pytest.raises(InputError, match="learned in simulation"):
        hil.resume(run.folder, backend=Rig(), episodes=7)
    other = Rig().declaring(rad_per_count=(1e-6,))
    with pytest.raises(InputError, match="rad_per_count"):
        hil.resume(copy_cut(late, tmp_path / "late"), backend=other, episodes=7)
    assert other.throws == 0
