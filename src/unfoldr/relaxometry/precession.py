"""Gradient echoes of one or more chemical species, in a field that varies smoothly."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unfoldr.relaxometry.field import STIFFNESS, Nodes, places_of, smoothest
from unfoldr.relaxometry.least_squares import (
    FREE,
    Solution,
    Values,
    batches,
    inverse,
    least_squares,
    linearised,
)
from unfoldr.relaxometry.pixels import Pixels

_NODES, _TRIAL_NODES = 3000, 600  # For the field; and for judging the readout and the sense.
_REACH = 1.5  # The kHz to either side within which the field is sought,
_MOST_PERIODS = 4  # unless that is more than so many times the echoes' bandwidth.
_DECAYS = (0.1, 0.7, 2.0, 5.0)  # R2* times the train's length, from which the fits start.
_EVEN = 0.015  # Echoes within so many ms of even spacing have the same aliases over the reach.
_LONGEST_DELAY = 4  # Samples between the k-space centres of odd and even echoes.
_CLEARLY = 0.1  # The share of its residual by which another reading of the data must be better.


class Trial(NamedTuple):
    """How well a smooth field explains a slice.

    Attributes:
        residual: What the model leaves of the data.
        roughness: The penalty on the field.
        ramp: The phase that was taken from every second echo: at the centre, and its change over
            the image along y and x.
    """

    residual: float
    roughness: float
    ramp: Values = np.zeros(3)

    @property
    def misfit(self) -> float:
        """A smooth field is as rough on any grid, while the residual grows with its nodes."""
        return self.residual + self.roughness * _TRIAL_NODES / _NODES

    def beats(self, plainer: "Trial") -> bool:
        return bool(plainer.misfit - self.misfit > _CLEARLY * self.residual + 1e-6)


@dataclass(frozen=True)
class Precession:
    """The signal ``exp(iφ + (2πi f − R2*) t) Σ aₖ cₖ(t)``, with amplitudes aₖ ≥ 0.

    The parameters are the amplitudes, φ, f in kHz and R2* in 1/ms. The species share one phase
    at the excitation (Bydder and others, Magn Reson Imaging 29:216, 2011).

    Attributes:
        times: The echo times, ascending.
        species: ``(species, time)``: the signal cₖ of each, on resonance.
        shift: The kHz between the two, if there are two.
    """

    times: Values
    species: Values
    shift: float = 0.0

    def __call__(self, parameters: Values) -> tuple[Values, Values]:
        amplitudes, (phase, field, rate) = parameters[:-3], parameters[-3:]
        times = self.times.astype(np.float32)[:, None]
        common = phasor(phase + 2 * np.pi * field * times) * np.exp(-rate * times)
        each = self.species[..., None] * common
        signal = (each * amplitudes[:, None]).sum(0)
        others = 1j * signal, 2j * np.pi * times * signal, -times * signal
        return signal, np.concatenate([each, others])

    def fitted(self, pixels: Pixels, ramp: Values) -> Solution:
        """Each pixel's parameters, at the minimum of its residual that keeps the field smooth."""
        nodes = Nodes.of(pixels, _NODES)
        field = self._smooth(nodes, ramp)[0].parameters[-2]
        if self._even:
            field -= self._period * np.round(np.median(field) / self._period)
        smooth, data = nodes.spread(field, pixels), _unramped(pixels.data, places_of(pixels), ramp)
        offsets = self._grid(min(self._swap, self._period / 2))
        centred = data * phasor(-2 * np.pi * self.times[:, None] * smooth)
        costs = self._table(centred / np.linalg.norm(data, axis=0), offsets)
        penalty = STIFFNESS * (offsets[:, None] / self._swap) ** 2 * bool(self.shift)
        return self.polished(data, smooth + offsets[(costs + penalty).argmin(0)])

    def trial(self, pixels: Pixels, bipolar: bool) -> Trial:
        """The misfit on a coarse grid; and the ramp, if the train may be `bipolar` and is."""
        nodes = Nodes.of(pixels, _TRIAL_NODES)
        plain, solution = self._judged(nodes, np.zeros(3))
        if not bipolar or len(self.times) < 3 or len(nodes.weights) < 16:
            return plain
        starts = (plain, solution), self._judged(nodes, self._ramp(nodes))
        found = min((self._refined(nodes, *each) for each in starts), key=lambda each: each.misfit)
        return found if found.beats(plain) else plain

    def polished(self, data: Values, field: Values, steps: int = 30) -> Solution:
        """The nearest minimum to a `field`."""
        centred = data * phasor(-2 * np.pi * self.times[:, None] * field)
        rates, bases, whiteners = self._decays
        projections = np.tensordot(bases.conj(), centred, 1)
        best, every = _explained(projections.swapaxes(0, 1)).argmax(0), np.arange(len(field))
        chosen = projections[best, :, every].T
        phase = np.angle((chosen**2).sum(0)) / 2
        amplitudes = np.einsum("njk,jn->kn", whiteners[best], (chosen * phasor(-phase)).real)
        flipped = amplitudes.sum(0) < 0
        start = [*np.where(flipped, -amplitudes, amplitudes), phase + np.pi * flipped, field]
        return self._solved(data, np.array([*start, rates[best]]), steps)

    def _solved(self, data: Values, start: Values, steps: int = 30) -> Solution:
        bounds = [*[FREE] * (len(self.species) + 2), (0, fastest_rate(self.times))]
        return least_squares(self, data, start, bounds, steps)

    @cached_property
    def _period(self) -> float:
        """The `alias_period`, or what it would be if the echoes were evenly spaced."""
        return float((len(self.times) - 1) / np.ptp(self.times))

    @cached_property
    def _even(self) -> bool:
        return bool(alias_period(self.times))

    @cached_property
    def _swap(self) -> float:
        """The least step in the field by which one species passes for the other, or for itself."""
        aliased = abs((self.shift + self._period / 2) % self._period - self._period / 2)
        return max(aliased, self._period / 6) if self.shift else self._period / 2

    @cached_property
    def _decays(self) -> tuple[Values, Values, Values]:
        """A few rates; the species' signals at each, made orthonormal; and what makes them so."""
        rates = np.minimum(np.array(_DECAYS) / np.ptp(self.times), fastest_rate(self.times))
        signals = self.species * np.exp(-rates[:, None, None] * self.times)
        products = (signals @ signals.conj().mT).real
        ridge = 1e-9 * products[:, :1, :1] * np.eye(len(self.species))
        whiteners = np.linalg.inv(np.linalg.cholesky(products + ridge))
        return rates, (whiteners @ signals).astype(np.complex64), whiteners

    def _grid(self, reach: float) -> Values:
        """Fields to either side of zero, close enough that no minimum lies between them unseen."""
        count = int(np.ceil(reach * max(6 * np.ptp(self.times), 5 / self._swap)))
        return (np.arange(-count, count) * reach / count).astype(np.float32)

    def _table(self, data: Values, fields: Values) -> Values:
        """``(field, pixel)``: the share of the energy that the best of a few rates leaves."""
        bases = self._decays[1].swapaxes(0, 1)[:, :, None]
        rows = (bases * phasor(2 * np.pi * fields[:, None] * self.times)).conj()
        parts = batches(data, max(16, 2**15 // len(fields)))
        return 1 - np.hstack(
            [_explained(np.tensordot(rows, data[:, at], 1)).max(0) for at in parts]
        )

    def _smooth(self, nodes: Nodes, ramp: Values) -> tuple[Solution, float]:
        """The nodes' parameters in the smoothest field, and its misfit."""
        data, period = _unramped(nodes.data, nodes.places, ramp), self._period
        periods = int(np.clip(np.ceil(_REACH / period), 1, _MOST_PERIODS))
        grid = self._grid(period * (0.5 if self._even else periods))
        table = self._table(data, grid)
        lowest = (table <= np.roll(table, 1, 0)) & (table < np.roll(table, -1, 0))
        count = len(self.species) * (1 if self._even else 2 * periods) + bool(self.shift)
        starts = grid[np.argsort(table + ~lowest, 0)[:count]]
        minima = self.polished(np.tile(data, len(starts)), starts.ravel(), steps=8)
        amplitudes = minima.parameters[:-3]
        # A negative amount of a species is a sign of the wrong minimum.
        negative = (amplitudes.clip(None, 0) ** 2).sum(0) / ((amplitudes**2).sum(0) + 1e-12)
        aliases = period * np.arange(-periods, periods + 1) if self._even else np.zeros(1)
        fields = (minima.parameters[-2] + aliases[:, None]).reshape(-1, data.shape[1])
        costs = np.tile(minima.residual + negative / 2, len(aliases)).reshape(fields.shape)
        jumps = [self._swap, period - self._swap, period] if self.shift else [period]
        # Where aliasing makes a swap a small step, a steep field must not be taken for one.
        unit = max(self._swap, self.shift)
        choice, misfit = smoothest(nodes, fields / unit, costs, [jump / unit for jump in jumps])
        every = np.arange(len(choice))
        chosen = minima.at(choice % len(starts) * len(choice) + every)
        moved = fields[choice, every] - chosen.parameters[-2]
        chosen.parameters[-3:-1] += -2 * np.pi * moved * self.times[0], moved
        return chosen, misfit

    def _judged(self, nodes: Nodes, ramp: Values) -> tuple[Trial, Solution]:
        solution, misfit = self._smooth(nodes, ramp)
        residual = float(nodes.weights @ solution.residual)
        return Trial(residual, misfit - residual, ramp), solution

    def _refined(self, nodes: Nodes, trial: Trial, solution: Solution) -> Trial:
        ramp = trial.ramp
        for _ in range(3):
            ramp = ramp + self._ramp_step(nodes, ramp, solution)
            solution = self._solved(
                _unramped(nodes.data, nodes.places, ramp), solution.parameters, 5
            )
        return Trial(float(nodes.weights @ solution.residual), trial.roughness, ramp)

    def _ramp(self, nodes: Nodes) -> Values:
        """The ramp along y or x that suits most nodes, whatever their field."""
        # With even spacing, half a turn is the same as a field of half the period.
        turn, count = (np.pi, 8) if self._even else (2 * np.pi, 16)
        phases, odd = np.arange(count) * turn / count, np.arange(len(self.times))[:, None] % 2
        data = np.hstack([nodes.data * phasor(-phase * odd) for phase in phases])
        table = self._table(data, self._grid(self._period * (0.5 if self._even else 1)))
        # The grid's coarseness would drown what three echoes tell, so a parabola finds the minimum.
        around = (table.argmin(0) + np.array([[-1], [0], [1]])) % len(table)
        before, least, after = np.take_along_axis(table, around, 0)
        costs = least - (after - before) ** 2 / (8 * (before + after - 2 * least) + 1e-9)
        # Each node's cost is a short Fourier series in the phase, which a ramp only shifts.
        series = np.fft.rfft(costs.reshape(count, -1), axis=0)[1:4] * nodes.weights
        orders = np.arange(1, 4) * 2 * np.pi / turn
        slopes = 2 * np.pi * np.linspace(-_LONGEST_DELAY, _LONGEST_DELAY, 32 * _LONGEST_DELAY + 1)
        turns = phasor(orders[:, None, None, None] * slopes[:, None] * nodes.places[:, None])
        # A greater phase at the centre is more likely an alias of the field.
        offsets = np.linspace(-np.pi / 2, np.pi / 2, 64, endpoint=False)
        sums = np.einsum("hasn,hn->ash", turns, series) @ phasor(orders[:, None] * offsets)
        axis, slope, offset = np.unravel_index(sums.real.argmin(), sums.shape)
        return np.array([offsets[offset], *slopes[slope] * np.eye(2)[axis]])

    def _ramp_step(self, nodes: Nodes, ramp: Values, solution: Solution) -> Values:
        """A Gauss-Newton step for the ramp, with each node's own parameters eliminated."""

        def with_phase(parameters: Values) -> tuple[Values, Values]:
            signal, derivatives = self(parameters)
            odd = np.arange(len(signal), dtype=np.float32)[:, None] % 2
            return signal, np.concatenate([derivatives, [1j * odd * signal]])

        data = _unramped(nodes.data, nodes.places, ramp)
        matrix, slope, _ = linearised(with_phase, data, solution.parameters)
        row = inverse(matrix)[-1]
        # Nodes that the model does not suit, such as those in flowing blood, count less.
        trust = nodes.weights / (solution.residual + 3 * np.median(solution.residual) + 1e-12)
        roots = np.sqrt(trust / row[-1])
        design = np.array([roots, *roots * nodes.places]).T
        return np.asarray(np.linalg.lstsq(design, roots * (row * slope).sum(0))[0])


def alias_period(times: Values) -> float:
    """The kHz after which evenly spaced echoes see the same field again; for others, 0."""
    spacing = np.ptp(times) / (len(times) - 1)
    return float(1 / spacing) if np.ptp(times - spacing * np.arange(len(times))) < _EVEN else 0.0


def fastest_rate(times: Values) -> float:
    """The rate beyond which the second image would show nothing."""
    return float(6 / times[1])


def phasor(phase: Values) -> Values:
    """``exp(i phase)`` in single precision, for which NumPy's sines are much the faster."""
    phase = np.asarray(phase, np.float32)
    result = np.empty(phase.shape, np.complex64)
    result.real, result.imag = np.cos(phase), np.sin(phase)
    return result


def _explained(projections: Values) -> Values:
    """The energy in orthonormal `projections` ``(species, ...)`` that shares one phase."""
    squares = projections * projections
    return np.asarray(abs(squares).sum(0) + abs(squares.sum(0))) / 2


def _unramped(data: Values, places: Values, ramp: Values) -> Values:
    result = data.copy()
    result[1::2] *= phasor(-ramp[0] - ramp[1:] @ places)
    return result
