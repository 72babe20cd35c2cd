"""Known plants and recordings of them, simulated with SciPy alone."""

from dataclasses import dataclass, field

import numpy as np
from scipy import linalg, signal


@dataclass
class Case:
    a: object
    b: object
    c: object
    period_s: float
    samples: int = 1600
    delay: int = 0
    noise: float = 0.01  # as a fraction of the output's spread
    noise_pole: float = 0.0
    hold: int = 1  # samples for which the excitation keeps each value
    input_offset: float = 0.0
    output_offset: float = 0.0
    start: float = 0.0
    feedback: bool = False
    d: object = field(default=0.0)

    def discrete(self):
        a, b, c = (np.atleast_2d(np.array(m, float)) for m in (self.a, self.b, self.c))
        d = np.zeros((len(c), b.shape[1])) + self.d
        return signal.cont2discrete((a, b, c, d), self.period_s)[:4]

    def response(self, frequencies):
        lag = np.exp(-1j * frequencies * self.period_s * self.delay)[:, None, None]
        return response(*self.discrete(), frequencies * self.period_s) * lag

    def record(self, seed=0):
        """Inputs and outputs, a row a sample."""
        rng = np.random.default_rng(seed)
        _, b, c, _ = self.discrete()
        steps = rng.choice([-1.0, 1.0], (self.samples // self.hold + 1, b.shape[1]))
        excitation = np.repeat(steps, self.hold, axis=0)[: self.samples]
        noise = rng.normal(size=(self.samples, len(c)))
        noise = signal.lfilter([1], [1, -self.noise_pole], noise, axis=0)
        spread = self._simulate(excitation, 0 * noise)[1].std(axis=0)
        inputs, outputs = self._simulate(excitation, self.noise * spread * noise / noise.std())
        return inputs + self.input_offset, outputs + self.output_offset

    def _simulate(self, excitation, noise):
        a, b, c, d = self.discrete()
        gain, observer = _lqg(a, b, c) if self.feedback else (0 * b.T, 0 * c.T)
        x, estimate = np.full(len(a), self.start), np.zeros(len(a))
        inputs, outputs = np.zeros_like(excitation), np.zeros_like(noise)
        for k in range(self.samples):
            inputs[k] = excitation[k] - gain @ estimate
            acting = inputs[k - self.delay] if k >= self.delay else 0 * inputs[k]
            outputs[k] = c @ x + d @ acting + noise[k]
            x = a @ x + b @ acting
            if self.feedback:
                estimate = a @ estimate + b @ acting + observer @ (outputs[k] - c @ estimate)
        return inputs, outputs


def _lqg(a, b, c):
    def regulator(a, b, weight):
        x = linalg.solve_discrete_are(a, b, weight, np.eye(b.shape[1]))
        return np.linalg.solve(np.eye(b.shape[1]) + b.T @ x @ b, b.T @ x @ a)

    return regulator(a, b, 10 * c.T @ c), regulator(a.T, c.T, 1e3 * b @ b.T).T


def response(a, b, c, d, angles):
    z = np.exp(1j * angles)[:, None, None]
    return c @ np.linalg.solve(z * np.eye(len(a)) - a, b + 0 * z) + d


def modal(*modes):
    """a, b, c of a sum of modes, each (frequency, damping ratio, static gain)."""
    a = linalg.block_diag(*([[0, w], [-w, -2 * zeta * w]] for w, zeta, _ in modes))
    b = np.concatenate([[[0], [w * gain]] for w, _, gain in modes])
    return a, b, [[1, 0] * len(modes)]


def two_axes(stiffness, damping):
    inverse = np.linalg.inv([[1.0, 0.3], [0.3, 0.6]])
    zero, one = np.zeros((2, 2)), np.eye(2)
    a = np.block([[zero, one], [-inverse * stiffness, -inverse * damping]])
    return a, np.vstack([zero, inverse]), np.hstack([one, zero])


MOTOR = [[0, 1], [0, -2]], [[0], [5]], [[1, 0]]
ARM = modal((20.7, 2e-4, 2.3e-3), (110, 4e-3, -1.2e-4), (703, 5e-3, 2e-6))
LINK = (
    [[0, 0, 1, 0], [0, 0, 0, 1], [0, 628.889, -62.956, 0], [0, -863.332, 62.956, 0]],
    [[0], [0], [140.471], [-140.471]],
)
MASSES = [[0, 1, 0, 0], [-1, 0, 1, 0], [0, 0, 0, 1], [1, 0, -1, 0]], [[0], [1], [0], [0]]

CASES = {
    "lag": Case([[-3]], [[6]], [[1]], 0.02, samples=600, noise=0.05),
    "dead time": Case(*modal((8, 0.7, 2)), 0.02, delay=23, noise=0.03),
    "offsets": Case(*modal((30, 0.1, 1)), 0.005, input_offset=5, output_offset=-300, start=2.0),
    "feedthrough": Case(*modal((30, 0.1, 1)), 0.01, d=0.5),
    "exact": Case(*modal((10, 0.05, 1), (60, 0.02, -0.2)), 0.005, delay=3, noise=0),
    "coloured noise": Case(
        *modal((30, 0.1, 1)), 0.005, delay=2, samples=4000, noise=0.2, noise_pole=0.98
    ),
    "motor": Case(*MOTOR, 0.002, samples=4000, hold=20, noise=0.002, input_offset=0.3),
    "oversampled": Case(
        *modal((3, 0.1, 1), (14, 0.03, -0.1)), 0.001, samples=20_000, hold=100, noise=0.02, delay=9
    ),
    "light damping": Case(*ARM, 0.001, samples=6000, delay=2, hold=4, start=1e-3),
    "link, two sensors": Case(*LINK, np.eye(4)[:2], 0.002, samples=2000, hold=5, noise=0.002),
    "two masses": Case(*MASSES, [[0, 0, 1, 0]], 0.05, samples=4000, noise=1e-4),
    "unstable": Case([[1, 1], [0, 1]], [[0], [1]], [[1, 0]], 0.01, hold=20, feedback=True),
    "two axes": Case(*two_axes([40, 90], [0.4, 0.3]), 0.01, delay=1),
    "twin axes": Case(*(linalg.block_diag(m, m) for m in modal((20, 0.05, 1))), 0.01, noise=0.02),
}


def random_case(rng):
    frequencies = np.cumprod([rng.uniform(3, 15), *rng.uniform(2, 5, rng.integers(3))])
    modes = [
        (w, 10 ** rng.uniform(-2.5, -0.3), rng.choice([-1, 1]) * (frequencies[0] / w) ** 1.5)
        for w in frequencies
    ]
    return Case(
        *modal(*modes),
        0.004,
        samples=6000,
        delay=int(rng.integers(12)),
        noise=10 ** rng.uniform(-3, -1),
        noise_pole=rng.choice([0, 0.9]),
        hold=int(rng.choice([1, 5, 25])),
        input_offset=rng.normal(),
        output_offset=10 * rng.normal(),
        start=rng.normal(),
    )


def share_of_bound(tables, true_response):
    """The most of a model file's bound that the true plant uses, between the listed frequencies."""
    model, bound = tables["model"], tables["uncertainty"]
    listed = np.array(bound["frequency_rad_per_s"])
    frequencies = np.sqrt(listed[1:] * listed[:-1])
    additive, inverse = (
        np.maximum(bound[key][1:], bound[key][:-1])[:, None] for key in ("additive", "inverse")
    )
    true = true_response(frequencies)
    matrices = (np.array(model.get(key, 0.0)) for key in "abcd")
    error = true - response(*matrices, frequencies * tables["period_s"])
    inputs = np.random.default_rng(0).normal(size=(true.shape[2], 20))
    allowed = additive * np.linalg.norm(inputs, axis=0) + inverse * np.linalg.norm(
        true @ inputs, axis=1
    )
    return float(np.max(np.linalg.norm(error @ inputs, axis=1) / allowed))
