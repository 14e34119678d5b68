"""The fits, against the maps that their images were simulated from."""

import numpy as np
import pytest
from scipy.optimize import curve_fit

import unfoldr
from benchmarks.fit_cases import Body, noisy

BODY = Body.random(48, 1)
INSIDE = BODY.density > 0
COLUMNS = np.ones((48, 1)) * np.linspace(0, 1, 48)
PHASE = np.exp(1j * (3 * COLUMNS.T + 1))


def decays(times, constant):
    return np.exp(-np.array(times)[:, None, None] / constant)


@pytest.mark.parametrize(
    ("times", "bipolar", "reversed"),
    [
        (1.2 + 0.8 * np.arange(3), 0, False),
        (1.23 * np.arange(1, 4), 0, True),
        (1.1 * np.arange(1, 4), 0.7, False),
        (1.2 + np.arange(6), 1.5, True),
        ([4.3, 1.2, 2.1, 3.4, 5.9], 0, True),
    ],
)
def test_fat_and_water_are_not_swapped_in_a_strong_field(times, bipolar, reversed):
    images = noisy(BODY.echoes(times, 3, bipolar), 0.015)
    maps = unfoldr.fit("fat-water", images.conj() if reversed else images, times=times, tesla=3)
    errors = abs(maps["PDFFmap"] - 100 * BODY.fraction)[INSIDE]
    assert errors.mean() < 2 and np.mean(errors > 20) < 0.005
    assert abs(maps["fieldmap"] - BODY.field)[INSIDE].mean() < 6
    assert abs(np.median((maps["R2starmap"] - BODY.rate)[INSIDE])) < 3
    assert abs(maps["water"] + maps["fat"] - BODY.density)[INSIDE].mean() < 0.05
    assert np.isnan(maps["PDFFmap"][~INSIDE]).mean() > 0.99


def test_water_alone_keeps_its_own_sense_and_the_user_may_overrule_it():
    times, water = 1.2 + np.arange(4), BODY._replace(fraction=0 * BODY.fraction)
    images = noisy(water.echoes(times), 0.02)
    for precession, sign in (("auto", 1), ("reversed", -1)):
        maps = unfoldr.fit("fat-water", images, times=times, tesla=3, precession=precession)
        assert abs(sign * maps["fieldmap"] - BODY.field)[INSIDE].mean() < 6
        assert maps["PDFFmap"][INSIDE].mean() < 2


def test_the_field_does_not_wrap_between_slices():
    times, offsets = 2.0 * np.arange(1, 5), np.arange(-400, 401, 200)
    body = Body.random(24, 2, 50)
    images = np.stack([body._replace(field=body.field + f).echoes(times) for f in offsets], 1)
    field = unfoldr.fit("fat-water", images, times=times, tesla=3)["fieldmap"]
    assert np.allclose(np.nanmedian(field - body.field, (1, 2)), offsets, atol=1)


@pytest.mark.parametrize("kind", ["complex", "magnitude", "real", "scrambled", "coils"])
def test_t2_has_no_bias_from_a_noise_floor(kind):
    times, disc = 10.0 * np.arange(1, 17), np.hypot(COLUMNS - 0.5, COLUMNS.T - 0.5) < 0.4
    images = noisy(decays(times, 40) * disc * (1 if kind == "real" else PHASE), 0.05)
    turns = np.exp(2j * np.pi * np.random.default_rng(0).random((16, 1, 1)))
    kinds = {"magnitude": abs(images), "real": images.real, "scrambled": images * turns}
    kinds["coils"] = np.linalg.norm(noisy(np.stack([decays(times, 40) * disc] * 8), 0.08), axis=0)
    found = unfoldr.fit("t2", kinds.get(kind, images), times=times)["T2map"]
    assert np.median(found[disc]) == pytest.approx(0.04, rel=0.02)
    assert np.isnan(found[~disc]).mean() > 0.99


@pytest.mark.parametrize("times", [[3, 9], [2, 5, 8, 11, 14, 17], [2, 4.5, 9, 15, 24]])
def test_r2star_and_its_field(times):
    rate, field = 20 + 100 * COLUMNS, 400 * (COLUMNS.T - 0.5)
    images = PHASE * decays(times, 1000 / (rate - 2j * np.pi * field))
    maps = unfoldr.fit("t2star", noisy(images, 0.005), times=times)
    assert np.median(maps["R2starmap"] / rate) == pytest.approx(1, abs=0.01)
    assert np.allclose(maps["T2starmap"], 1 / maps["R2starmap"])
    assert abs(maps["fieldmap"] - field).mean() < 1


@pytest.mark.parametrize("bipolar", [0.1, 1])
def test_a_bipolar_phase_is_not_traded_for_an_alias_of_the_field(bipolar):
    water = BODY._replace(fraction=0 * BODY.fraction, field=BODY.field / 10)
    maps = unfoldr.fit("t2star", noisy(water.echoes([4, 9, 15], 3, bipolar), 0.01), times="4,9,15")
    assert abs(maps["fieldmap"] - water.field)[INSIDE].mean() < 2


@pytest.mark.parametrize("times", [[100, 800, 3000], [50, 400, 1100, 2500, 4000]])
@pytest.mark.parametrize("kind", ["complex", "magnitude", "real", "unsigned", "first flipped"])
def test_t1_with_or_without_the_sign(times, kind):
    t1 = 250 + 1500 * COLUMNS
    # Three magnitudes cannot tell both the side of the null and how full the inversion is.
    signed = 1 - (1.8 if times[3:] else 2) * decays(times, t1)
    flipped = np.concatenate([-signed[:1], signed[1:]])
    clean = {"unsigned": abs(signed), "first flipped": flipped}.get(kind, signed)
    images = noisy(clean * (1 if kind == "real" else PHASE), 0.003)
    images = {"magnitude": abs(images), "real": images.real}.get(kind, images)
    ratio = 1000 * unfoldr.fit("t1", images, times=times)["T1map"] / t1
    assert np.mean(abs(ratio - 1) < 0.06) > 0.97 and abs(np.median(ratio) - 1) < 0.005


def test_one_pixel_has_scipys_answer_and_error():
    times = np.array([10.0, 20, 40, 60, 90, 130])
    values = 500 * np.exp(-times / 70) + np.random.default_rng(0).normal(0, 3, 6)
    best, covariance = curve_fit(lambda t, s, t2: s * np.exp(-t / t2), times, values, (400, 50))
    maps = unfoldr.fit("t2", values[:, None, None], times=times)
    found = [maps[name].item() for name in ("S0map", "T2map", "S0map_stderr", "T2map_stderr")]
    wanted = np.array([*best, *np.sqrt(covariance.diagonal())]) / [1, 1000, 1, 1000]
    assert np.allclose(found, wanted, rtol=1e-3)


@pytest.mark.parametrize("model", ["t1", "t2", "t2star", "fat-water"])
def test_standard_errors_are_the_spread_over_repeats(model):
    times = 1.2 + np.arange(6) if model in ("t2star", "fat-water") else 50.0 * 2 ** np.arange(6)
    uniform = Body(*(np.full((48, 48), v) for v in (1, 0.3 * (model == "fat-water"), 80, 40, 1)))
    signals = {"t1": 1 - 2 * decays(times, 500), "t2": decays(times, 300)}
    images = signals[model] * PHASE if model in signals else uniform.echoes(times)
    maps = unfoldr.fit(model, 300 * noisy(images, 0.01), times=times, tesla=3)
    for name in list(maps)[::2]:
        assert np.median(maps[f"{name}_stderr"]) == pytest.approx(maps[name].std(), rel=0.1), name


def test_slices_of_noise_and_pixels_that_are_not_finite_are_marked():
    times = [10, 20, 30, 40]
    images = noisy(decays(times, 50)[:, None] * PHASE * np.array([0, 1])[:, None, None], 0.02)
    images[2, 1, 5, 5], images[0, 1, 9, 9] = np.nan, np.inf
    for each in (images, abs(images)):
        empty, full = np.isnan(unfoldr.fit("t2", each, times=times)["T2map"])
        assert empty.mean() > 0.995 and np.argwhere(full).tolist() == [[5, 5], [9, 9]]


def test_the_real_inversion_recovery(data):
    maps = unfoldr.fit("t1", data / "echoes/inversion_recovery.npy", times="50,400,1100,2500")
    assert np.nanmedian(maps["T1map"]) == pytest.approx(0.264, rel=0.02)


def test_four_echoes_of_the_real_heart_agree_with_eight(data):
    images, times = np.load(data / "echoes/heart_8_echoes.npy"), 1.55 + 2.27 * np.arange(8)
    images = images[:, ::2, ::2]
    few, all = (unfoldr.fit("fat-water", images[:n], times=times[:n], tesla=1.5) for n in (4, 8))
    body = abs(images[0]) > 0.1 * np.quantile(abs(images[0]), 0.99)
    assert np.mean(abs(few["PDFFmap"] - all["PDFFmap"])[body] < 10) > 0.97
    assert np.median(all["PDFFmap"][70:85, 22:35]) < 3  # Blood, in the ventricle.
