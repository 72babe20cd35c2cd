"""Choose order, delay and integrators: grow a model while that pays, then pare it down."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hil.commissioning.identification.fitting import Fit, refine, solve
from hil.commissioning.identification.relocation import relocate
from hil.commissioning.identification.sections import Shape, sections_of
from hil.commissioning.identification.spectra import Complex, Spectrum, Stretch

MOST_STATES = 64
MOST_POLES = 24
LONGEST_DELAY = 60
SEARCH_LINES = 2600
FINAL_LINES = 40_000
# Growth per sample below this is rounding, of a pole that lies on the unit circle.
NO_GROWTH = 1e-12


def best_fit(stretches: Sequence[Stretch], feedthrough: bool) -> Fit:
    """Without `feedthrough`, an output cannot depend on the input of the same sample."""
    count, shortest = len(stretches), min(map(len, stretches))
    outputs = len(stretches[0].outputs)
    lead_in = max(1, min(LONGEST_DELAY, shortest // 8))
    spectra = [Spectrum(x, lead_in, max(SEARCH_LINES // count, 300)) for x in stretches]
    most_poles = min(MOST_POLES, max(2, min(len(x.lines) for x in spectra) // 6))
    search = _Search(spectra, len(stretches[0].inputs), most_poles, feedthrough, stable=False)
    fit = search.run()
    if fit.shape.growth > NO_GROWTH:
        # Noise and friction can be mimicked by unstable poles, which ruin a simulation.
        stable = replace(search, stable=True, most_poles=min(most_poles, fit.shape.order + 3)).run()
        will_do = stable.power < 2 * fit.power and stable.shape.order <= fit.shape.order
        if stable.score < fit.score or will_do:
            fit = stable
    shape = fit.shape
    spectra = [Spectrum(x, max(shape.delays), FINAL_LINES // count // outputs) for x in stretches]
    rough = solve(shape, spectra, [np.ones(x.outputs.shape) for x in spectra])
    return refine(solve(shape, spectra, rough.weights), shape.growth <= NO_GROWTH, 12, 0.05)


@dataclass(frozen=True)
class _Search:
    spectra: Sequence[Spectrum]
    inputs: int
    most_poles: int
    feedthrough: bool
    stable: bool

    def run(self) -> Fit:
        outputs = [spectrum.outputs for spectrum in self.spectra]
        nothing = Shape((), (int(not self.feedthrough),) * self.inputs)
        b, d = np.zeros((0, self.inputs)), np.zeros((len(outputs[0]), self.inputs))
        noise = [x.noise(x.outputs, np.ones(x.outputs.shape)) for x in self.spectra]
        fit = best = self._grown(Fit(nothing, b, d, self.spectra, [], outputs, noise))
        while fit.shape.order + 2 <= min(self.most_poles, best.shape.order + 4):
            fit = self._grown(fit)
            best = _best([best, fit])
        while (simpler := self._simpler(best)) is not None:
            best = simpler
        return best

    def _grown(self, fit: Fit) -> Fit:
        """Two more poles: fitted to the residual, or all poles placed afresh."""
        shapes = []
        for weighted in (False, True):  # unweighted, lest a large error pass for noise
            added = relocate(_busiest(fit, weighted), fit.residuals, fit, self.stable, weighted)
            modes = [mode for section in fit.shape.sections for mode in section.modes()]
            shapes.append(fit.shape.having(sections_of([*modes, *added])))
        outputs = [spectrum.outputs for spectrum in self.spectra]
        afresh = relocate(shapes[-1].poles, outputs, fit, self.stable)
        shapes.append(fit.shape.having(sections_of(afresh)))
        grown = _best(self._refined(shape, fit, steps=4) for shape in shapes)
        return refine(self._delayed(grown), self.stable, steps=10)

    def _delayed(self, fit: Fit) -> Fit:
        """Try a spread of delays with the poles held; then walk, letting the poles follow."""
        for index in range(self.inputs):
            spread = np.unique(np.geomspace(1, self.spectra[0].lead_in + 1, 14).round()) - 1
            shapes = filter(self._allowed, (_with_delay(fit.shape, index, int(d)) for d in spread))
            leap = _best(solve(shape, self.spectra, fit.weights) for shape in shapes).shape
            if leap.delays != fit.shape.delays:
                fit = _best([fit, self._refined(leap, fit, steps=4)])
            for direction in (1, -1):
                stride = direction
                while stride:
                    shape = _with_delay(fit.shape, index, fit.shape.delays[index] + stride)
                    trial = self._refined(shape, fit, steps=2) if self._allowed(shape) else fit
                    if trial.score < fit.score:
                        fit, stride = trial, 2 * stride
                    else:
                        stride = direction if stride != direction else 0
        return fit

    def _simpler(self, fit: Fit) -> Fit | None:
        """The first simplification that scores better."""
        for shape in filter(self._allowed, self._simplifications(fit)):
            trial = self._refined(shape, fit, steps=6)
            if shape.order < fit.shape.order and trial.shape.order <= 8:
                trial = self._delayed(trial)  # the poles that went may have stood for a delay
            if trial.score < fit.score:
                return refine(trial, self.stable, steps=10)
        return None

    def _simplifications(self, fit: Fit) -> Iterator[Shape]:
        shape = fit.shape
        smaller = [solve(other, self.spectra, fit.weights) for other in _with_fewer_poles(shape)]
        yield from (other.shape for other in sorted(smaller, key=lambda x: x.score)[:3])
        yield from _with_an_integrator(shape, max(x.samples for x in self.spectra))
        undriven = [solve(other, self.spectra, fit.weights) for other in _with_a_bystander(shape)]
        yield from (other.shape for other in sorted(undriven, key=lambda x: x.score)[:1])
        if shape.direct:
            yield replace(shape, direct=False)
            yield Shape(shape.sections, tuple(max(d - 1, 0) for d in shape.delays), direct=False)
        else:
            for index, delay in enumerate(shape.delays):
                yield from (_with_delay(shape, index, delay + change) for change in (-1, 1))

    def _refined(self, shape: Shape, like: Fit, steps: int) -> Fit:
        return refine(solve(shape, self.spectra, like.weights), self.stable, steps)

    def _allowed(self, shape: Shape) -> bool:
        least = int(shape.direct and not self.feedthrough)
        in_range = all(least <= delay <= self.spectra[0].lead_in for delay in shape.delays)
        return in_range and any(shape.driven) and shape.order + sum(shape.delays) <= MOST_STATES


def _best(fits: Iterable[Fit]) -> Fit:
    return min(fits, key=lambda fit: fit.score)


def _busiest(fit: Fit, weighted: bool) -> Complex:
    """A pair of poles where the inputs best explain what is left."""
    spectrum, width = fit.spectra[0], 8
    inputs = spectrum.inputs(fit.shape.delays)
    starts = np.arange(0, len(spectrum.s), width)
    cross = np.add.reduceat(
        (fit.residuals[0] * fit.weights[0] ** weighted)[:, None] * inputs.conj(), starts, 2
    )
    explained = np.abs(cross) ** 2 / (np.add.reduceat(np.abs(inputs) ** 2, starts, 1) + 1e-30)
    peak = starts[np.argmax(explained.sum(axis=(0, 1)))]
    angle = min(spectrum.rad_per_tick[peak : peak + width].mean(), 3.0)
    return np.asarray(np.expm1(angle * np.array([-0.05 + 1j, -0.05 - 1j])))


def _with_delay(shape: Shape, index: int, delay: int) -> Shape:
    return replace(shape, delays=(*shape.delays[:index], delay, *shape.delays[index + 1 :]))


def _with_fewer_poles(shape: Shape) -> Iterator[Shape]:
    for index, section in enumerate(shape.sections):
        others = [*shape.sections[:index], *shape.sections[index + 1 :]]
        if others:
            yield shape.having(others)
        if section.order == 2:
            for pole, seen in section.modes():
                (single,) = sections_of([(complex(pole.real), seen)])
                held = int(section.integrators > 0 and pole == 0)
                yield shape.having(
                    [*others, replace(single, integrators=held, driven=section.driven)]
                )


def _with_a_bystander(shape: Shape) -> Iterator[Shape]:
    """Poles that are in the output, but that the input does not move."""
    for index, section in enumerate(shape.sections):
        others = [*shape.sections[:index], *shape.sections[index + 1 :]]
        if section.driven:
            yield shape.having([*others, replace(section, driven=False)])
        if section.driven and len(modes := section.modes()) == 2:
            slow, fast = (sections_of([m])[0] for m in sorted(modes, key=lambda m: abs(m[0])))
            yield shape.having([*others, fast, replace(slow, driven=False)])


def _with_an_integrator(shape: Shape, samples: int) -> Iterator[Shape]:
    """Poles too slow for the recording to show, held at exactly one."""
    for index, section in enumerate(shape.sections):
        slow = int(np.sum(np.abs(section.poles) * samples < 10))
        for held in range(slow, section.integrators, -1):
            denominator = np.r_[np.zeros(held), section.denominator[held:]]
            pinned = replace(section, denominator=denominator, integrators=held)
            yield shape.having([*shape.sections[:index], pinned, *shape.sections[index + 1 :]])
