"""The search for the phase errors of one EPI image.

Over a few pixels, the coils see an object along one vector, or one for each fold of an accelerated
scan. A ghost adds another. So the phases are those that minimise ``Σ log det(M Mᴴ + εI)`` over
small patches ``M`` (coil, pixel) of the image. With one coil that is a measure of entropy. It needs
no sensitivities, and holds where the ghost lies on the object.

No such measure tells the object from its copy half a view away. The reference scan does, or the
navigators, or else the object's place in the view.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unfoldr.mri.corrections.ghosts.model import (
    ALONG_X,
    LINEAR,
    POWERS,
    Complex,
    Floats,
    Ghost,
    Train,
    fitted_line,
    phase_terms,
    positions,
    unturn,
)

Reference = tuple[Complex, NDArray[Any]]
"""Lines ``(line, coil, kx)`` with no ghost, and their ky from the centre."""

_PATCH = 4
_COILS = 12
_MOST_LINES = 128
FEWEST_LINES = 8
_FLOOR = 1e-5  # Of the mean power: a ghost below 0.3% is not pursued.
_WORTH = 1.0  # What a further term must gain in all patches together. Chance gives a tenth of it.
_MOST_STEPS, _FINEST = 40, 2e-4  # In radians.


def find_ghost(
    train: Train,
    reference: Reference | None = None,
    known: Ghost | None = None,
    doubtful: bool = False,
) -> Ghost:
    """The phase errors of `train`.

    Args:
        train: The lines.
        reference: Shows where the object lies.
        known: Those of an earlier frame, of which only the shots' may have changed.
        doubtful: Whether the lines may not be EPI at all, so that only a plain ghost counts.
    """
    count = int(train.shots.max()) + 1
    phases = np.zeros(len(POWERS) + 2 * count)
    if known:
        phases[: len(POWERS)] = known.polarity
        phases[len(POWERS) :] = known.shots.T.ravel() if len(known.shots) == count else 0
    elif train.navigator is not None:
        phases[:LINEAR] = fitted_line(train.navigator)
    if train.turns:
        phases[len(POWERS) :][:count] = train.turns
    if patches := _Patches.of(train):
        alternates = not known and 0 < patches.train.backward.mean() < 1
        found = patches.searched(phases, alternates)
        if not doubtful or patches.prefers(found, phases):
            seen = patches.seen(*reference) if reference else None
            phases = patches.placed(found, phases, seen, alternates)
            if seen is not None and patches.stride > 1:
                # A folded image has few patches and many vectors in each. The reference knows them.
                patches = replace(patches, prior=seen)
                shots = int(phases[len(POWERS) :].any())
                phases = patches.descended(phases, LINEAR * alternates, shots)
            phases = patches.refined(phases, alternates)
    return Ghost(phases[: len(POWERS)], phases[len(POWERS) :].reshape(2, count).T)


@dataclass(frozen=True)
class _Patches:
    """An image as the sum of those of its groups of lines, each of one polarity and shot.

    Its phases are one vector: the polarity's terms, the shots' constants, and their slopes.

    Attributes:
        train: The lines that make it: evenly spaced about the centre, tapered, in virtual coils.
        stride: Their spacing.
        count: The number of shots.
        mix: What made the virtual coils.
        prior: The coils' covariance in each patch of a reference, which explains its own vectors.
    """

    train: Train
    stride: int
    count: int
    mix: Complex
    prior: Any = 0.0

    @classmethod
    def of(cls, train: Train) -> Self | None:
        """None if the lines are too few or empty."""
        order = np.unique(train.rows, return_index=True)[1]
        if len(order) < FEWEST_LINES or train.samples.shape[-1] < _PATCH:
            return None
        rows = train.rows[order]
        steps = np.diff(rows)
        runs, middle = np.cumsum(np.diff(steps, prepend=0) != 0), abs(rows[:-1]).argmin()
        even = np.flatnonzero(runs == runs[middle])
        if len(even) >= FEWEST_LINES:
            order = order[even[0] : even[-1] + 2]
        order = order[np.sort(np.argsort(abs(train.rows[order]), kind="stable")[:_MOST_LINES])]
        rows, peak = train.rows[order], abs(train.samples[order]).max()
        if not 0 < peak < np.inf:
            return None
        mix = virtual_coils(train.samples[order])
        samples = mix @ (train.samples[order] / peak) * _taper(rows)[:, None, None]
        chosen: dict[str, Any] = {"backward": train.backward[order], "shots": train.shots[order]}
        stride, count = int(np.gcd.reduce(np.diff(rows))), int(train.shots.max()) + 1
        return cls(replace(train, samples=samples, rows=rows, **chosen), stride, count, mix)

    @cached_property
    def height(self) -> int:
        """Each copy of the image lies a whole number of patches from the next."""
        unit = 2 * _PATCH * self.count
        return -(-(int(np.ptp(self.train.rows)) // self.stride + 1) // unit) * unit

    def image(self, profiles: Complex, rows: NDArray[Any]) -> Complex:
        """``(patch, coil, pixel)`` of some lines."""
        grid = np.zeros((self.height, *profiles.shape[1:]), np.complex64)
        grid[rows // self.stride % self.height] = profiles
        return _in_patches(np.fft.ifft(grid, axis=0).swapaxes(0, 1)).swapaxes(0, 1)

    @cached_property
    def parts(self) -> Complex:
        """``(polarity, shot, patch, coil, pixel)``, with a mean power of 1 in a patch."""
        train = self.train
        groups = train.backward * self.count + train.shots
        chosen = (groups == group for group in range(2 * self.count))
        parts = np.stack([self.image(train.profiles[at], train.rows[at]) for at in chosen])
        parts *= np.sqrt(parts.shape[1]) / np.linalg.norm(parts)
        return parts.reshape(2, self.count, *parts.shape[1:])

    @cached_property
    def terms(self) -> Floats:
        """``(term, patch, pixel)``."""
        return _in_patches(
            phase_terms(positions(self.train.samples.shape[-1]), positions(self.height))
        )

    @cached_property
    def floor(self) -> Floats:
        """εI: the noise, as the emptiest patches of the weakest virtual coil show it."""
        powers = np.square(abs(self.parts[..., -1, :])).sum((0, 1, -1))
        noise = np.quantile(powers, 0.05) / 10 + _FLOOR
        return np.asarray(noise * np.eye(len(self.mix)) + self.prior)

    def turned(self, phases: Floats) -> Complex:
        """The `parts` without these phases."""
        half = np.tensordot(phases[: len(POWERS)], self.terms, 1) / 2
        shots = np.tensordot(phases[len(POWERS) :].reshape(2, -1).T, self.terms[:LINEAR], 1)
        return self.parts * unturn(np.stack([shots - half, shots + half]))[..., None, :]

    def cost(self, phases: Floats) -> float:
        image = self.turned(phases).sum((0, 1), complex)
        return float(np.linalg.slogdet(image @ image.conj().mT + self.floor)[1].mean())

    def prefers(self, richer: Floats, plain: Floats) -> bool:
        """Whether the terms that differ gain more than chance would give them."""
        gain = (self.cost(plain) - self.cost(richer)) * self.terms.shape[1]
        return bool(gain > _WORTH * (2 + np.count_nonzero(richer != plain)))

    def descended(self, start: Floats, terms: int, shots: int = 0) -> Floats:
        """The nearest minimum over the first `terms` of the polarity, and of the later `shots`."""
        later = (np.arange(self.count) > 0) & (np.arange(LINEAR) < shots)[:, None]
        free = np.append(np.arange(len(POWERS)) < terms, later)
        # A phase along y darkens the image (see `Ghost._unmixed`), which is no gain.
        stiffness = np.zeros(len(start))
        stiffness[LINEAR : len(POWERS)] = np.repeat([0.01, 0.25], [2, len(POWERS) - ALONG_X])

        def cost(values: Floats) -> tuple[float, Floats]:
            (phases := start.copy())[free] = values
            parts = self.turned(phases)
            image = parts.sum((0, 1), complex)
            gram = image @ image.conj().mT + self.floor
            weighted = np.linalg.solve(gram, image).conj().astype(np.complex64)
            slopes = 2 * (weighted * parts).imag.sum(-2) / len(image)
            between = np.tensordot(self.terms, (slopes[1] - slopes[0]).sum(0) / 2, 2)
            shots = np.tensordot(self.terms[:LINEAR], slopes.sum(0), ((1, 2), (1, 2)))
            gradient = np.append(between, shots) + 2 * stiffness * phases
            return np.linalg.slogdet(gram)[1].mean() + stiffness @ phases**2, gradient[free]

        if not free.any():
            return start
        (phases := start.copy())[free] = _minimum(cost, start[free])
        return phases

    def searched(self, start: Floats, alternates: bool) -> Floats:
        """The best linear phases, which may be far from the `start`."""
        starts = [start]
        for line in self._guesses() if alternates else ():
            turns = np.arange(3) * np.pi / 3
            starts += [np.array([line[0] + turn, line[1], *start[LINEAR:]]) for turn in turns]
        plain = self.descended(min(starts, key=self.cost), LINEAR * alternates)
        if self.count == 1:
            return plain
        best = min([plain, *map(self._in_step, [plain, *starts])], key=self.cost)
        for shot in [*range(1, self.count)] * 2:
            turns = np.outer(np.arange(6) * np.pi / 3, np.arange(len(best)) == len(POWERS) + shot)
            best = min(best + turns, key=self.cost)
        best = self.descended(best, LINEAR * alternates, shots=1)
        return best if self.prefers(best, plain) else plain

    def _guesses(self) -> list[Floats]:
        """Where the ghost falls on air, a shot's polarities differ by the phase, or it and π."""
        train, squares = self.train, np.zeros(self.train.samples.shape[-1], complex)
        for shot in np.unique(train.shots):
            sides = np.zeros((2, self.height, *train.samples.shape[1:]), np.complex64)
            at = train.shots == shot
            places = train.backward[at].astype(int), train.rows[at] // self.stride
            sides[places] = train.profiles[at]
            forth, back = np.fft.ifft(sides, axis=1)
            product = (back * forth.conj()).sum(1, complex)
            powers = (np.square(abs(forth)) + np.square(abs(back))).sum(1, float) + 1e-30
            squares += (product**2 / powers * (abs(product) / powers) ** 4).sum(0)
        lines = [
            fitted_line(squares) / 2,
            fitted_line(squares / np.sqrt(abs(squares) + 1e-300)) / 2,
        ]
        if self.count > 1:  # Neighbours differ by the phase where the polarity changes.
            steps, turns = self._steps(train.profiles), np.diff(train.backward.astype(int))
            lines.append(fitted_line(steps[turns > 0].sum(0) * steps[turns < 0].sum(0).conj()) / 2)
        return lines

    def _steps(self, profiles: NDArray[Any]) -> NDArray[Any]:
        """Each line times the conjugate of the one before, so that the centre does not prevail."""
        steps = (profiles[1:] * profiles[:-1].conj()).sum(1, complex)
        return np.asarray(steps / (abs(steps).sum(1, keepdims=True) + 1e-300) ** 0.75)

    def _in_step(self, phases: Floats) -> Floats:
        """With the shots' constants that make all steps from line to line alike."""
        train, count = self.train, self.count
        samples = Ghost(phases[: len(POWERS)], np.zeros((1, 2))).removed(train)
        steps = self._steps(np.fft.ifft(samples)).sum(1)
        links = np.zeros((count, count), complex)
        np.add.at(links, (train.shots[1:], train.shots[:-1]), steps)
        links = np.exp(1j * np.angle(links)) * (links != 0)
        values, vectors = np.linalg.eig(links)
        constants = np.angle(vectors[:, values.real.argmax()])
        return np.concatenate([phases[: len(POWERS)], constants - constants[0], np.zeros(count)])

    def placed(
        self, phases: Floats, claimed: Floats, seen: NDArray[Any] | None, alternates: bool
    ) -> Floats:
        """Of the phases that only move the image along y, those that put it in its place."""
        train, count = self.train, self.count
        groups, places = (train.backward.astype(int), train.shots), train.rows // self.stride
        copies = []
        for shift in range(2 * count):
            turns = np.zeros((2, count))
            turns[groups] = np.pi * shift * places / count
            between = (turns[1] - turns[0])[0] if 0 < train.backward.mean() < 1 else 0.0
            constants = turns[int(train.backward.all())] - turns[int(train.backward.all()), 0]
            left = np.pi * shift * places / count - between * groups[0] - constants[groups[1]]
            if abs(np.exp(1j * left).mean()) > 0.999 and (alternates or np.cos(between) > 0):
                copies.append(copy := phases.copy())
                copy[0] += np.angle(np.exp(1j * between))
                copy[len(POWERS) :][:count] += constants
        weights = np.square(abs(self.parts)).sum((0, 1, 3))
        y = _in_patches(positions(self.height)[:, None] + np.zeros(train.samples.shape[-1]))
        middle, edge = np.cos(y * np.pi / 2) ** 8, np.sin(y * np.pi / 2) ** 8

        def fit(phases: Floats) -> float:
            image = self.turned(phases).sum((0, 1), complex)
            if seen is not None:
                return float(np.vdot(_compressed(seen), _compressed(image @ image.conj().mT)).real)
            off = phases - claimed
            # Shots agree with the claim closely, or else may have any phase.
            near = np.exp(3 * (np.cos(off[len(POWERS) :][:count]).mean() - 1))
            if train.navigator is None:
                near = 0.3 * near + 0.2 * np.cos(off[0])
            else:
                turns = np.cos(np.tensordot(off[:LINEAR], self.terms[:LINEAR], 1))
                near = 2 * (near + np.average(turns, weights=weights))
            sizes = np.linalg.norm(image, axis=1)
            inner, outer = (sizes * middle).sum(), (sizes * edge).sum()
            whole = self.stride == 1 and not train.folded
            return float(near + whole * (inner - outer) / (inner + outer + 0.1 * sizes.sum()))

        return max(copies or [phases], key=fit)

    def seen(self, samples: Complex, rows: NDArray[Any]) -> NDArray[Any] | None:
        """The coils' covariance in each patch of the reference, folded as the image is."""
        near = abs(rows) < self.stride * (self.height // 2)
        if near.sum() < 2 or not 0 < (peak := abs(samples).max()) < np.inf:
            return None
        rows = rows[near]
        profiles = np.fft.ifft(self.mix @ (samples[near] / peak)) * _taper(rows)[:, None, None]
        combs = (rows % self.stride == offset for offset in range(self.stride))
        images = np.concatenate([self.image(profiles[at], rows[at]) for at in combs], -1)
        images = images.astype(complex) * len(images) ** 0.5 / (np.linalg.norm(images) or 1)
        return np.asarray(images @ images.conj().mT)

    def refined(self, phases: Floats, alternates: bool) -> Floats:
        """With further terms, as far as they are worth it."""
        steps = [(LINEAR * alternates, LINEAR)] * (self.count > 1)
        steps += [(ALONG_X, 0), (len(POWERS), 0)][: alternates * (1 + self.train.is_full)]
        for terms, shots in steps:
            if self.prefers(richer := self.descended(phases, terms, shots), phases):
                phases = richer
        return phases


def _minimum(cost: Callable[[Floats], tuple[float, Floats]], at: Floats) -> Floats:
    """By BFGS with halved steps, for a `cost` with its gradient. SciPy's is slow to import."""
    (value, gradient), eye = cost(at), np.eye(len(at))
    inverse = eye * 0.1 / max(float(np.linalg.norm(gradient)), 0.1)
    for _ in range(_MOST_STEPS):
        step = -inverse @ gradient
        step /= max(1.0, 2 * abs(step).max())
        while (tried := cost(at + step))[0] > value + 1e-4 * gradient @ step:
            if abs(step := step / 2).max() < _FINEST:
                return at
        change, at, (value, gradient) = tried[1] - gradient, at + step, tried
        if abs(step).max() < _FINEST:
            break
        if (curvature := change @ step) > 0:
            left = eye - np.outer(step, change) / curvature
            inverse = left @ inverse @ left.T + np.outer(step, step) / curvature
    return at


def _in_patches(image: NDArray[Any]) -> NDArray[Any]:
    """``(..., y, x)`` in the plain transform's order, as ``(..., patch, pixel)``."""
    *leading, height, width = image.shape
    image = np.fft.fftshift(image, -1)[..., : width - width % _PATCH]
    cut = image.reshape(*leading, height // _PATCH, _PATCH, -1, _PATCH).swapaxes(-3, -2)
    return cut.reshape(*leading, -1, _PATCH**2)


def _taper(rows: NDArray[Any]) -> NDArray[np.float32]:
    """Falls from k = 0 to both ends, so that ringing does not pass for a ghost."""
    reach = np.where(rows < 0, 1 - rows.min(), rows.max() + 1)
    return np.asarray(np.cos(np.pi / 2 * rows / reach), np.float32)


def virtual_coils(samples: Complex) -> Complex:
    """``(virtual coil, coil)``: the strongest combinations, in falling order."""
    rows = samples.swapaxes(0, 1).reshape(samples.shape[1], -1).astype(complex)
    rows[~np.isfinite(rows)] = 0  # The plane is refused for them later.
    vectors = np.linalg.eigh(rows @ rows.conj().T)[1]
    return np.asarray(vectors[:, ::-1][:, :_COILS].conj().T, np.complex64)


def _compressed(grams: NDArray[Any]) -> NDArray[Any]:
    """Covariances with their power evened out, so that contrast matters little."""
    powers = np.trace(grams, axis1=1, axis2=2).real
    return np.asarray(grams / (powers + 0.1 * powers.mean())[:, None, None])
