import signal
from html.parser import HTMLParser

import numpy as np
import pytest
import tomli_w

import hil
from hil import Run
from hil.controllers.state_space import dense_law
from hil.lti.system import StateSpace
from hil.records.frames import Tag
from hil.reports import analysis
from hil.reports.picture import draw
from hil.reports.report import report
from hil.reports.verdict import verdict
from hil_safety.faults import Fault
from tests.support.runs import MOTOR, Rig, command, copy_cut, failing, rewritten

MARKUP = '</title><script>alert(1)</script><img src=x> $\\frac{ & "'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def faulty_rig():
    return failing(Fault.EMERGENCY_STOP, 2, MARKUP)


def interrupted_rig():
    return Rig(on_tick=lambda tick: tick == 40 and signal.raise_signal(signal.SIGINT))


def learn_on(rig, tmp_path, capsys, *words):
    (task := tmp_path / "task.toml").write_text(tomli_w.dumps(MOTOR | {"name": MARKUP}))
    backend = f"tests.reports.test_report:{rig.__name__}"
    return command(capsys, "learn", task, "--backend", backend, "--out", tmp_path / "run", *words)


def test_a_fault_still_gives_the_counts_and_the_page(tmp_path, capsys):
    status, answer, err = learn_on(faulty_rig, tmp_path, capsys, "--json")
    assert (status, answer["episodes"], answer["faults"], answer["late_ticks"]) == (1, 2, 1, 0)
    assert err == f"hil: {answer['error']}\n"
    assert (tmp_path / "run" / "learning.png").read_bytes().startswith(b"\x89PNG")
    page = Page(tmp_path / "run" / "report.html")
    assert page.text.count(MARKUP) >= 4  # the title, the name, the verdict and the fault
    assert "script" not in page.tags
    assert len(page.links) == 7
    assert all(link.startswith("data:image/svg+xml;base64,") for link in page.links)
    order = ["Stopped after 2 episodes", "Learning curve", "The step", "Cost by term"]
    order += ["Model against measurement", "Sensitivity and margins", "Timing", "Faults"]
    assert sorted(order, key=page.text.index) == order
    assert Fault.EMERGENCY_STOP.remedy in page.text[page.text.index("Faults") :]


def test_ctrl_c_still_gives_a_summary(tmp_path, capsys):
    status, out, err = learn_on(interrupted_rig, tmp_path, capsys)
    assert (status, err) == (1, "hil: interrupted\n")
    assert out.startswith("Interrupted after 1 episode.\nNo episode ran to its end.")
    assert (tmp_path / "run" / "learning.png").exists()


def test_a_run_with_no_episode_has_a_page(learned, tmp_path, capsys):
    folder = copy_cut(learned, tmp_path / "run", learned.frames.offsets[Tag.TICKS][0])
    assert command(capsys, "report", folder)[0] == 0
    assert "Unfinished after 0 episodes" in Page(folder / "report.html").text


def test_each_axis_has_its_charts(two_sensors):
    assert len(Page(report(two_sensors)).links) == 9
    assert draw(two_sensors).exists()


def test_the_verdict_claims_only_a_clear_gain(late, tmp_path):
    run = hil.learn(MOTOR, episodes=3, out=tmp_path / "settled")

    def compared(name, **changes):
        def change(kind, index, entry):
            if kind == Tag.LEARNED:
                entry["comparison"] = {"cost": 1.0, "first_cost": 10.0, "improved": True} | changes

        return verdict(Run(rewritten(run, tmp_path / name, change)))

    against = "After 3 episodes the cost is 1, against"
    assert compared("a", model_design_cost=2.0)[:2] == (
        "good",
        f"{against} about 2 for the best design on the model alone.",
    )
    assert compared("b", model_design_cost=None)[:2] == (
        "good",
        f"{against} 10 for the first on an equal target.",
    )
    assert compared("c", model_design_cost=0.8).tone == "mixed"
    assert compared("d", model_design_cost=2.0, improved=False).tone == "mixed"
    assert verdict(late).tone == "mixed"


def test_margins_agree_with_a_closed_form():
    # L = k / (z (z - 1)), whose S - 1/2 peaks where this search finds it.
    rig = StateSpace(np.eye(1), np.eye(1), np.eye(1), np.zeros((1, 1)), 0.01)

    def proportional(k):
        empty = np.zeros((0, 0)), np.zeros((0, 2)), np.zeros((1, 0))
        return dense_law(*empty, np.array([[k, -k]]), 0.01, 1).plant()

    z = np.exp(1j * np.linspace(1e-4, np.pi, 100_000))
    sensitivity = 1 / (1 + 0.3 / (z * (z - 1)))
    margins = analysis.margins(rig, proportional(0.3))
    assert margins.sensitivity.max() == pytest.approx(abs(sensitivity).max(), rel=1e-3)
    assert margins.disk == pytest.approx(1 / abs(sensitivity - 0.5).max(), rel=1e-3)
    assert 2 < 10 ** (margins.gain_db / 20) < 1 / 0.3  # the true margin bounds the disk's
    assert analysis.margins(rig, proportional(1.01)) is None


def test_the_model_explains_a_rig_that_is_the_model_and_no_other(late, tmp_path):
    exact = hil.learn(hil.load_task(MOTOR, simulation=None), episodes=1, out=tmp_path / "run")

    def error_rad(run):
        episode = run.episode(0)
        return np.abs(analysis.modelled_rad(run, episode) - episode.run.angle_rad).max()

    assert error_rad(exact) < 1e-4 < 1e-3 < error_rad(late)
