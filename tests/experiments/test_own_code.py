import json
import tomllib

import control
import numpy as np
import pytest

import hil
from examples.test_own_controller import Pd
from hil.cli import main
from hil.controllers.state_space import law_of
from hil.records.replay import replay
from tests.support.motor import EXAMPLES, MOTOR, QUICK, TWO_AXES, lockstep_rig

s = control.tf("s")
ONE_TARGET = hil.load_task(MOTOR, task={"target_rad": [0.3, 0.3]})


def pid(kp, ki, kd):
    return kp + ki / s + kd * s / (0.02 * s + 1)


class Proportional:
    """It offers nothing to certify."""

    def __init__(self, gain=2.0):
        self.gain = gain

    def reset(self):
        pass

    def step(self, reference_rad, angle_rad, applied_nm):
        return self.gain * (reference_rad - angle_rad)


class Boastful(Pd):
    def plant(self):
        return Pd(kp=1.0).plant()


def final_miss(episode):
    return abs(episode.run.angle_rad[-1, 0] - episode.ball.target_rad[0])


def early_miss(episode):
    return abs(episode.run.angle_rad[80, 0] - episode.ball.target_rad[0])


def test_a_continuous_system_steps_as_python_control_discretises_it():
    controller, errors = law_of(pid(3, 2, 0.1), MOTOR), np.sin(np.arange(50.0))
    expected = control.forced_response(control.c2d(pid(3, 2, 0.1), 0.005, "tustin"), U=errors)
    answers = [controller.step([error + 1], [1.0], [0.0])[0] for error in errors]
    assert answers == pytest.approx(expected.outputs, abs=1e-9)


def test_a_pid_with_two_inputs_has_one_integrator(tmp_path):
    weighted = control.combine_tf([[1 + 0.5 / s, -pid(3, 0.5, 0.2)]])
    episode = hil.run(weighted, MOTOR, out=tmp_path).episode(0)
    assert episode.certificate.nominal_radius < 0.9999
    z = np.exp(1j * np.geomspace(1e-3, 3, 9))
    response = law_of(weighted, MOTOR).plant().response(z)
    np.testing.assert_allclose(response[:, 0].T, weighted(400 * (z - 1) / (z + 1))[0])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (1 + s, "improper"),
        (control.tf([1], [1, -0.5], 0.01), "period"),
        (control.ss([], [], [], [[1.0, 2.0, 3.0]]), "3 inputs"),
        (control.ss([], [], [], [[np.nan]]), "finite"),
        (3.0, "python-control system"),
    ],
)
def test_what_is_no_controller_for_the_task_is_refused(source, message):
    with pytest.raises(hil.InputError, match=message):
        law_of(source, MOTOR)


def test_a_controller_file_with_no_states_and_a_byte_order_mark_is_read(tmp_path):
    file, fields = tmp_path / "k.json", {"period_s": 0.005, "a": [], "b": [], "c": [[]]}
    file.write_text(json.dumps(fields | {"d": [[2, -3]]}), encoding="utf-8-sig")
    assert law_of(file, MOTOR).step([1.0], [1.0], [0.0]) == [-1.0]
    for text, message in ((json.dumps(fields), "d: missing"), ("[1]", "not a controller")):
        file.write_text(text)
        with pytest.raises(hil.InputError, match=message):
            law_of(file, MOTOR)


def test_a_pids_gains_are_learned_and_replay_without_its_code(tmp_path):
    gains = hil.Tunable(pid, [0.5, 0.1, 0.05])
    run = hil.learn(ONE_TARGET, parameterization=gains, episodes=28, out=tmp_path)
    assert run.costs[-7:].mean() < 0.85 * run.costs[:7].mean()
    assert replay(run) is None


def test_only_certified_gains_reach_a_link_however_wildly_the_learner_asks(tmp_path):
    class Wild:
        best = np.array([1.0, 0.1, 0.05])

        def ask(self):
            return np.array([300.0, 0.1, 0.0])

        def tell(self, episode):
            pass

    options = {"parameterization": hil.Tunable(pid, Wild.best), "learner": Wild(), "episodes": 1}
    with lockstep_rig(QUICK) as address:
        episode = hil.learn(QUICK, backend=address, out=tmp_path, **options).episode(0)
    assert episode.parameters[0] < 300
    loop = control.c2d(480 / (s * s + 30 * s + 400), 0.005) * control.tf([1], [1, 0, 0, 0], 0.005)
    loop *= control.c2d(pid(*episode.parameters), 0.005, "tustin")
    assert np.abs(control.feedback(loop).poles()).max() < 1


def test_an_uncertified_start_is_refused(tmp_path):
    with pytest.raises(hil.InputError, match="the start is not certified: it is unstable"):
        hil.learn(MOTOR, parameterization=hil.Tunable(pid, [-1, 1, 1]), out=tmp_path)


def test_a_plain_object_reaches_a_link_only_with_a_true_plant(tmp_path):
    assert hil.run(Proportional, MOTOR, out=tmp_path / "sim").episode(0).certificate is None
    trace = tmp_path / "trace.csv"
    with lockstep_rig(MOTOR, trace=trace) as address:
        with pytest.raises(hil.InputError, match="runs only in simulation"):
            hil.run(Proportional, MOTOR, backend=address, out=tmp_path / "a")
        with pytest.raises(hil.InputError, match="runs only in simulation"):
            hil.learn(MOTOR, backend=address, parameterization=hil.Tunable(Proportional, [1.0]))
        with pytest.raises(hil.InputError, match="departs from its plant"):
            hil.run(Boastful(), MOTOR, backend=address, out=tmp_path / "b")
    assert ",armed," not in trace.read_text()
    with lockstep_rig(QUICK) as address:
        episode = hil.run(Pd(0.5, 0.01), QUICK, backend=address, out=tmp_path / "c").episode(0)
    assert episode.certificate.holds
    # It keeps the angle that it was given, which must therefore not change under it.
    angle = episode.run.angle_rad[:, 0]
    expected = 0.5 * (episode.ball.target_rad[0] - angle) - 2 * np.diff(angle, prepend=0)
    assert episode.run.requested_nm[:, 0] == pytest.approx(expected)


def test_an_own_cost_needs_no_cost_table(tmp_path):
    task = hil.load_task(ONE_TARGET, cost=None)
    run = hil.learn(task, cost=early_miss, episodes=80, out=tmp_path / "run")
    assert run.costs[3] == early_miss(run.episode(3))
    assert np.median(run.costs[-13:]) < 0.5 * np.median(run.costs[:13])
    assert run.task.cost is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": lambda episode: 1 / 0}, r"cost raised ZeroDivisionError at test_own_code.py:\d+"),
        ({"cost": lambda episode: np.nan}, "finite number"),
        ({"cost": lambda episode: episode.run.angle_rad}, "one number, not ndarray"),
        ({"cost": lambda episode: None}, "one number, not NoneType"),
        ({"backend": "os:getcwd"}, "a backend needs `info`"),
        ({"backend": "examples.pid:pid"}, "pid raised TypeError"),
        ({"cost": 3}, "function of an episode"),
        ({"learner": lambda problem: object()}, "lacks ask"),
        ({"learner": lambda problem: problem.nothing}, "the learner raised AttributeError"),
        ({"parameterization": pid}, r"hil.Tunable\(make, start\)"),
        ({"parameterization": hil.Tunable(pid, [1.0])}, "makes the controller raised TypeError"),
    ],
)
def test_a_mistake_in_own_code_gets_one_line(options, message, tmp_path):
    options = {"parameterization": hil.Tunable(Proportional, [1.0])} | options
    with pytest.raises(hil.InputError, match=message):
        hil.learn(MOTOR, episodes=1, out=tmp_path, **options)


@pytest.mark.parametrize("given", [([],), ([1.0, 0.0],), (["a"],), ([1.0], [1, 2]), ([np.inf],)])
def test_a_bad_start_or_spread_is_refused(given):
    with pytest.raises(hil.InputError):
        hil.Tunable(pid, *given)


def simulator():
    from hil_sim.backend import Simulator

    return Simulator(MOTOR.simulated_rig(0))


def test_each_part_can_be_named_on_the_command_line(tmp_path, capsys):
    parts = {
        "--parameterization": "examples.own_learner:gains",
        "--learner": "examples.own_learner:RandomSearch",
        "--cost": "examples.own_learner:settling_s",
        "--backend": "tests.experiments.test_own_code:simulator",
    }
    words = [word for pair in parts.items() for word in pair]
    task = str(EXAMPLES / "motor.toml")
    assert main(["learn", task, *words, "--episodes", "2", "--out", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["episodes"] == 2
    assert hil.Run(tmp_path).episode(0).parameters.tolist() == [1.0, 0.05]


def test_init_writes_a_task_that_learns_and_never_overwrites(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["init"]) == 0
    run = hil.learn("task.toml")
    assert run.summary["aborted_episodes"] == 0
    assert run.costs[-1] < 0.3 * 0.4**2 * 1.5  # of standing still
    (tmp_path / "task.toml").write_text("mine")
    assert main(["init"]) == main(["init", "."]) == main(["init", "no/such/task.toml"]) == 2
    assert "task.toml already exists" in capsys.readouterr().err
    assert (tmp_path / "task.toml").read_text() == "mine"


def test_every_optional_line_of_that_task_is_valid(tmp_path):
    main(["init", str(tmp_path / "lab")])
    lines = (tmp_path / "lab.toml").read_text().splitlines()
    optional = [line[:2] == "# " and line.split()[2:3] == ["="] for line in lines]
    text = "\n".join(line[2 * bare :] for line, bare in zip(lines, optional, strict=True))
    assert sum(optional) > 10
    assert hil.load_task(tomllib.loads(text)).limits.speed_rad_per_s


def test_a_system_on_two_errors_sees_reference_minus_angle():
    controller = law_of(control.ss([], [], [], [[1, 2], [3, 4]]), TWO_AXES)
    assert controller.step([1.0, 2.0], [0.5, 1.0], [0.0, 0.0]).tolist() == [2.5, 5.5]
