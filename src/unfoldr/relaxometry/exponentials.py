"""T1, T2 and T2*: a single exponential in each pixel.

Values with a phase or a sign are fitted as they are, so that noise has no floor. Where the phase
does not follow the model, as when a scanner drops the sign, the magnitudes are fitted with theirs.
"""

from functools import partial

import numpy as np

from unfoldr.relaxometry.least_squares import FREE, Model, Solution, Values, batches, least_squares
from unfoldr.relaxometry.pixels import Estimate, Pixels
from unfoldr.relaxometry.precession import Precession, fastest_rate

_SLOWEST = 0.01  # The least rate, times the last time: a longer T1 or T2 is given as this limit.
_RATES = 48
_MISFIT = 2  # How many times the magnitudes' variance the phase must leave, to be set aside.


def fit_decay(pixels: Pixels, times: Values, bipolar: bool) -> dict[str, Estimate]:
    """Fit ``S0 exp(iφ + (2πi f − R) t)``. Gives S0, R in 1/ms, and of complex values f in kHz."""
    model, count = partial(_exponential, times, False), len(times)
    start = _started(abs(pixels.data), times, offset=False)
    found = least_squares(_floored(model, pixels), abs(pixels.data), start, _bounds(times, False))
    variance = pixels.variance(found.residual, count - 2)
    maps = dict(zip(("S0", "rate"), _estimates(found, variance), strict=True))
    if not pixels.signed:
        return maps
    if np.iscomplexobj(pixels.data):
        water = Precession(times, np.ones((1, count), np.complex64))
        found = water.fitted(pixels, water.trial(pixels, bipolar).ramp)
        names, freedom = ["S0", "phase", "field", "rate"], 2 * count - 4
    else:
        start = _started(pixels.data, times, offset=False)
        found = least_squares(model, pixels.data, start, _bounds(times, False))
        names, freedom = ["S0", "rate"], count - 2
    signed = pixels.variance(found.residual, freedom)
    theirs = dict(zip(names, _estimates(found, signed), strict=True))
    return _either(theirs, maps, signed < _MISFIT * np.maximum(variance, pixels.noise))


def fit_recovery(pixels: Pixels, times: Values) -> dict[str, Estimate]:
    """Fit ``a + b exp(−R TI)`` (Barral and others, Magn Reson Med 64:1057, 2010).

    Gives a as S0, and R in 1/ms.
    """
    model, bounds, count = partial(_exponential, times, True), _bounds(times, True), len(times)

    def solved(values: Values) -> Solution:
        return least_squares(model, values, _started(values, times, offset=True), bounds)

    # The null lies just before the faintest image, or just after it.
    magnitudes, order = abs(pixels.data), np.arange(count)[:, None] - abs(pixels.data).argmin(0)
    fits = [solved(np.where(order < after, -magnitudes, magnitudes)) for after in (0, 1)]
    # Where the noise cannot tell them apart, the one nearer a full inversion, b = −2a, is right.
    early, late = (abs(b / (a + 1e-9) + 2) for a, b, _ in (fit.parameters for fit in fits))
    doubt = (16 * pixels.noise + 1e-8) * (early - late).clip(-1, 1)
    start = np.where(
        fits[1].residual - fits[0].residual < doubt, *(f.parameters for f in fits[::-1])
    )
    found = least_squares(_floored(model, pixels), magnitudes, start, bounds)
    variance, names = pixels.variance(found.residual, count - 3), ("S0", "b", "rate")
    maps = dict(zip(names, _estimates(found, variance), strict=True))
    if not pixels.signed:
        return maps
    values, freedom = pixels.data, count - 3
    if np.iscomplexobj(values):
        values, freedom = values * np.exp(-0.5j * np.angle((values**2).sum(0))), 2 * count - 4
    found = solved(np.ascontiguousarray(values.real))
    signed = pixels.variance(found.residual + (values.imag**2).sum(0), freedom)
    # A curve that never crosses zero may have lost its sign.
    kept = values.real[0] * values.real[-1] < 0
    theirs = dict(zip(names, _estimates(found, signed), strict=True))
    return _either(theirs, maps, kept & (signed < _MISFIT * np.maximum(variance, pixels.noise)))


def time_constant(rate: Estimate, times: Values) -> Estimate:
    """In seconds, from a rate in 1/ms."""
    least = np.maximum(rate.value, _SLOWEST / times[-1])
    return Estimate(1e-3 / least, 1e-3 * rate.error / least**2)


def _exponential(times: Values, offset: bool, parameters: Values) -> tuple[Values, Values]:
    """``[a +] b exp(−R t)``, and its derivatives."""
    column = times.astype(np.float32)[:, None]
    decay = np.exp(-parameters[-1] * column)
    signal = parameters[-2] * decay
    derivatives = np.array([*[np.ones_like(decay)] * offset, decay, -column * signal])
    return signal + parameters[0] if offset else signal, derivatives


def _floored(model: Model, pixels: Pixels) -> Model:
    """The mean magnitude of a `model` in noise. For one coil it is Rice's, within 1% of σ."""

    def magnitude(parameters: Values) -> tuple[Values, Values]:
        signal, derivatives = model(parameters)
        faint = 1 / (1 + signal**2 / (5.2 * pixels.noise))
        mean = np.sqrt(signal**2 + pixels.floor + pixels.noise * ((np.pi / 2 - 1) * faint**2 - 1))
        return mean, derivatives * (signal / mean * (1 - (np.pi - 2) / 5.2 * faint**3))

    # In two images the noise cannot be told from the tissues' differences.
    return magnitude if len(pixels.data) > 2 else model


def _bounds(times: Values, offset: bool) -> list[tuple[float, float]]:
    return [*[FREE] * (1 + offset), (offset * _SLOWEST / times[-1], fastest_rate(times))]


def _started(data: Values, times: Values, offset: bool) -> Values:
    """The best of a range of rates, with its amplitudes, which are linear."""
    rates = np.geomspace(_SLOWEST / times[-1], fastest_rate(times), _RATES)
    curves = np.exp(-rates[:, None] * times)
    means = curves.mean(1) * offset
    lengths = np.linalg.norm(curves - means[:, None], axis=1)
    bases = ((curves - means[:, None]) / lengths[:, None]).astype(np.float32)
    best = np.concatenate([abs(data[:, at].T @ bases.T).argmax(1) for at in batches(data)])
    amplitude = (bases[best].T * data).sum(0) / lengths[best]
    return np.array([*[data.mean(0) - amplitude * means[best]] * offset, amplitude, rates[best]])


def _estimates(found: Solution, variance: Values) -> list[Estimate]:
    return [*map(Estimate, found.parameters, found.errors(variance))]


def _either(
    signed: dict[str, Estimate], magnitudes: dict[str, Estimate], trusted: Values
) -> dict[str, Estimate]:
    chosen = {n: Estimate(*np.where(trusted, signed[n], each)) for n, each in magnitudes.items()}
    return signed | chosen
