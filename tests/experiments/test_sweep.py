import csv
import json
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor

import pytest
import tomli_w

import hil
from hil.cli import main
from hil.experiments.sweep.cases import plan
from tests.support.small_tasks import IDEAL, MOTOR

QUICK = {"learner": "reinforce", "episodes": 8}


class Inline(Executor):
    """Runs each case as it is handed in, and breaks after `lifetime` of them."""

    def __init__(self, lifetime=1000):
        self.lifetime, self.cases = lifetime, []

    def submit(self, function, case):
        future = Future()
        if len(self.cases) < self.lifetime:
            self.cases.append(case)
            future.set_result(function(case))
        else:
            future.set_exception(BrokenExecutor())
        return future


@pytest.fixture(scope="module")
def mortal(tmp_path_factory):
    """The fuse, a sweep that it can blow up, and that sweep's table from one undisturbed core."""
    folder = tmp_path_factory.mktemp("mortal")
    fuse = folder / "fuse"
    settings = QUICK | {"learner": "tests.experiments.mortal:Mortal", "learner.fuse": str(fuse)}
    settings["simulation.delay_ticks"] = [0, 1]

    def run(out, **where):
        rows = hil.sweep(IDEAL, out=out, settings=settings, seeds=2, **where)
        return rows, (out / "results.csv").read_bytes()

    rows, table = run(folder, executor=Inline())
    assert len({tuple(row["parameters"]) for row in rows}) == 4
    return fuse, run, (rows, table)


def test_two_processes_give_the_same_bits_though_one_is_killed(mortal, tmp_path):
    fuse, run, expected = mortal
    fuse.touch()
    assert run(tmp_path, workers=2) == expected
    assert not fuse.exists()


def test_a_dask_cluster_gives_the_same_bits_though_a_worker_is_killed(mortal, tmp_path):
    distributed = pytest.importorskip("distributed")
    fuse, run, expected = mortal
    fuse.touch()
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        assert run(tmp_path, executor=cluster.scheduler_address) == expected
    assert not fuse.exists()


def test_threads_give_the_same_bits(mortal, tmp_path):
    fuse, run, expected = mortal
    fuse.unlink(missing_ok=True)
    with ThreadPoolExecutor(2) as threads:
        assert run(tmp_path, executor=threads) == expected


def test_a_case_is_what_learn_gives(tmp_path):
    (row,) = hil.sweep(MOTOR, out=tmp_path / "sweep", settings=QUICK, seeds=[7], executor=Inline())
    run = hil.learn(MOTOR, seed=7, out=tmp_path / "run", **QUICK)
    assert (row["first_cost"], row["last_cost"]) == (run.costs[0], run.costs[-1])
    assert row["final_cost"] == hil.evaluate(MOTOR, [run.controller], seed=7)[0]


def test_an_interrupted_sweep_keeps_what_it_finished(tmp_path):
    def run(executor, task=IDEAL, seeds=4, **more):
        return hil.sweep(task, out=tmp_path, settings=QUICK, seeds=seeds, executor=executor, **more)

    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(ChildProcessError, match="3 cases left"):
        run(Inline(lifetime=1))
    with pytest.raises(KeyboardInterrupt):
        run(Inline(lifetime=1), on_case=interrupt)
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 1 + 2
    rows = run(rest := Inline())
    assert [case.seed for case in rest.cases] == [2, 3]
    next((tmp_path / "cases").glob("*.json")).write_text('{"sett')  # as a power cut leaves it
    assert run(torn := Inline()) == rows
    assert len(torn.cases) == 1
    run(other := Inline(), hil.load_task(IDEAL, cost={"effort": 0.03}), seeds=1)
    assert len(other.cases) == 1  # another task's results are not taken for this one's


def test_a_sweep_gives_up_on_workers_that_never_answer(tmp_path):
    class Silent(Executor):
        def submit(self, *_):
            return Future()

    with pytest.raises(TimeoutError, match="no case finished"):
        hil.sweep(MOTOR, out=tmp_path, executor=Silent(), patience_s=0.01)


def test_settings_and_rigs_reach_the_task():
    cases = plan(hil.load_task("lab"), {"limits.torque_nm": [800, 900]}, [0], 5, True)
    tasks = [hil.load_task(case.tables) for case in cases]
    assert [task.limits.torque_nm[0] for task in tasks] == [800] * 21 + [900] * 21
    springs = {task.simulation.spring_nm_per_rad for task in tasks}
    assert (len(springs), min(springs), max(springs)) == (7, 425, pytest.approx(575))
    assert {task.simulation.delay_ticks for task in tasks} >= {0, 3}
    assert {task.simulation.angle_noise_rad[0] for task in tasks} == {2e-4}
    assert {task.model.spring_nm_per_rad for task in tasks} == {500}


def test_the_command_reports_a_refused_case_and_runs_the_others(tmp_path, capsys):
    task = tmp_path / "motor.toml"
    task.write_text(tomli_w.dumps(MOTOR.tables()))
    options = "--set parameterization=youla,direct --set learner=trajectory --set episodes=2"
    command = ["sweep", str(task), "--out", str(tmp_path), "--workers=1", *options.split()]
    assert main([*command, "--json"]) == 1
    good, refused = json.loads(capsys.readouterr().out)["cases"]
    assert (good["episodes"], good["error"]) == (2, None)
    assert "needs the parameterization youla" in refused["error"]
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert float(rows[0]["final_cost"]) == good["final_cost"]
    command[command.index("parameterization=youla,direct")] = "parameterization=youla"
    assert main(command) == 0
    assert f"{good['final_cost']:.4g}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("lab --set learner", "KEY=VALUE"),
        ("lab --set learner=", "at least one value"),
        ("lab --set learner=cmaa", "no learner 'cmaa'"),
        ("lab --set learner=cma --set learner.rate=1", "unexpected keyword argument 'rate'"),
        ("lab --set learner.rate=1", "name the learner"),
        ("lab --set episodes=1.5", "episodes must be"),
        ("lab --set limits.torque=1", "limits.torque"),
        ("lab --set limits.torque_nm=nan", "finite number"),
        ("lab --set torque_nm=1", "no setting"),
        ("lab --seeds 0", "needs seeds"),
        ("lab --seeds 1000000000000", "at most 100,000 cases"),
        ("lab --rigs 1000000000000", "at most 100,000 cases"),
        ("lab --workers 0", "workers must be"),
        ("paper --rigs 2", "no range to draw rigs from"),
    ],
)
def test_bad_input_is_refused_before_any_work(options, message, tmp_path, capsys):
    assert main(["sweep", *options.split(), "--out", str(tmp_path / "sweep")]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_table_that_is_not_a_sweeps_is_left_alone(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(hil.InputError, match="not a sweep's"):
        hil.sweep(MOTOR, out=tmp_path, executor=Inline())
    assert (tmp_path / "results.csv").read_text() == "mine"
