"""``unfoldr fit``."""

import math
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

import unfoldr
from unfoldr import progress
from unfoldr.arguments import Tensor
from unfoldr.core.arrays import as_numpy
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.images.bids import is_nifti
from unfoldr.io.images.series import Series, npy_series
from unfoldr.io.kinds import SOFTWARE
from unfoldr.io.targets import Target, check_targets, replacing
from unfoldr.options.fits import FitOptions
from unfoldr.options.groups import Name, Reading, listed
from unfoldr.options.record import takes
from unfoldr.relaxometry.mapping import ERROR, UNITS, Mapper

_PAGE = "report.html"
_SURVEYED = 3  # The slices that decide the sense of precession.
_SHOWN = 6

Maps = dict[str, NDArray[np.float32]]


@takes(FitOptions)
def fit(options: FitOptions) -> Maps:
    """Gives each map by its name, and its standard error under that name with ``_stderr``.

    t1 gives ``T1map`` and ``S0map``, and t2 ``T2map`` and ``S0map``. t2star gives ``R2starmap``,
    ``T2starmap``, ``S0map``, and of complex images ``fieldmap``. fat-water gives ``PDFFmap``,
    ``water``, ``fat``, ``R2starmap`` and ``fieldmap``. Times are in seconds, rates in 1/s, the
    field in Hz and the fraction in percent. A map has the images' axes, less that of the times, and
    is NaN where there is no signal.
    """
    folder = None if options.output is None else Path(options.output)
    with ExitStack() as resources:
        series = _opened(options, resources)
        with about(series.files[0] if series.files else None):
            stack = _Stack(series, *_timing(series, options))
            mapper = _mapper(stack, options)
            write = series.writer(stack.axis) if folder else None
        names = [name + end for name in mapper.names(stack.phased) for end in ("", ERROR)]
        if folder:
            targets = [Target(folder / f"{name}{series.suffix}", "image") for name in names]
            targets.append(Target(folder / _PAGE, "report"))
            inputs = [*series.files, options.trajectory]
            stages = resources.enter_context(replacing(targets, inputs, options.overwrite))
        stores = {name: resources.enter_context(tempfile.TemporaryFile()) for name in names}
        counts = _fill(stores, stack, mapper)
        facts = _facts(series, mapper, counts.sum() / (len(counts) * math.prod(stack.plane)))
        if folder and write:
            *files, page = stages.values()
            for name, file in zip(names, files, strict=True):
                write(file, stack.arranged(stores[name]), _record(series, mapper, name))
            _write_page(page, stack, stores, _spread(counts, _SHOWN), options.model, facts)
        maps = {name: stack.arranged(store) for name, store in stores.items()}
    for fact in facts:
        progress.note(fact)
    if folder:
        progress.note(f"Wrote {', '.join(names[::2])} and {_PAGE} to {folder}.")
    return maps


class _Stack:
    """A series as numbered slices ``(time, y, x)``, whose times ascend."""

    def __init__(self, series: Series, axis: str, times: list[float]) -> None:
        self.series, self.axis, self.times = series, axis, np.sort(times)
        self.phased, self._order = series.pixels.dtype.kind == "c", np.argsort(times)
        self.plane = series.sizes["y"], series.sizes["x"]
        others = [name for name in series.axes if name not in (axis, "y", "x")]
        others.sort(key=lambda name: name in ("slice", "z"))
        self.sizes = {name: series.sizes[name] for name in others}

    def __len__(self) -> int:
        return math.prod(self.sizes.values())

    def __getitem__(self, at: int) -> NDArray[Any]:
        places = np.unravel_index(at, tuple(self.sizes.values()))
        position = dict(zip(self.sizes, map(int, places), strict=True))
        return self.series.slice(self.axis, position)[self._order]

    def stored(self, store: IO[bytes]) -> NDArray[np.float32]:
        """A map's slices. They take memory only as they are read."""
        return np.asarray(np.memmap(store, np.float32, "c", shape=(len(self), *self.plane)))

    def arranged(self, store: IO[bytes]) -> NDArray[np.float32]:
        """A map with the series' own order of axes."""
        names = [*self.sizes, "y", "x"]
        values = self.stored(store).reshape(*self.sizes.values(), *self.plane)
        return values.transpose([names.index(name) for name in self.series.axes if name in names])


def _opened(options: FitOptions, resources: ExitStack) -> Series:
    """The images, which are reconstructed first if the source is k-space."""
    source: Any = options.source
    if paths := [Path(each) for each in listed(source) if isinstance(each, Name)]:
        source = paths[0]
    if paths[1:] and not all(map(is_nifti, paths)):
        raise UnfoldrError(
            "Only NIfTI files can be fitted together.", "Give one scan, or one series' NIfTI files."
        )
    series, encoded = None, options.axes is not None or options.trajectory is not None
    if paths and any(map(is_nifti, source.iterdir() if source.is_dir() else paths)):
        from unfoldr.io.images.nifti_series import nifti_series

        series = nifti_series(paths, resources)
    elif paths and source.suffix.lower() == ".npy" and not encoded:
        series = npy_series(source)
    elif not paths and not encoded:
        series = Series.of_array(as_numpy(source))
    if series is None:
        return _reconstructed(source, options)
    for name, value in (options.part(Reading) | {"method": options.method}).items():
        if value is not None:
            raise UnfoldrError(
                f"The input is read as images, and --{name.replace('_', '-')} is for k-space.",
                "Leave it out; or for an array of k-space, give --axes, such as echo,coil,ky,kx.",
            )
    return series


def _reconstructed(source: Any, options: FitOptions) -> Series:
    from unfoldr.pipeline.stages.combine import blank_image
    from unfoldr.pipeline.stages.open import opened

    files = [source] if isinstance(source, Path) else []
    suffix = ".npy" if not files or source.suffix.lower() == ".npy" else ".nii.gz"
    source = source.detach() if isinstance(source, Tensor) else source
    with ExitStack() as resources:
        blank = blank_image(opened(source, options, resources))
    series = Series(blank.pixels, blank.axes, blank.header, suffix, files)
    # All that can be refused is, before the reconstruction's minutes are spent.
    with about(source if files else None):
        axis, times = _timing(series, options)
        names = Mapper(options.model, np.array(times), 1, _tesla(series, options)).names(True)
        if options.output is not None:
            series.writer(axis)
    if options.output is not None:
        maps = [Target(Path(options.output, name + suffix), "image") for name in names]
        check_targets(maps, files, options.overwrite)
    made = unfoldr.reconstruct(
        source, complex=True, method=options.method, device=options.device, **options.part(Reading)
    )
    if files:
        return replace(series, pixels=made.pixels, provenance=made.provenance)
    return replace(series, pixels=as_numpy(made))


def _timing(series: Series, options: FitOptions) -> tuple[str, list[float]]:
    """The axis along which the contrast varies, and its times."""
    needs, given = options.needs, options.times is not None
    times = options.given_times if given else list(series.header.sequence.get(needs.setting, ()))
    axis = series.axis_of(needs.setting, len(times))
    if axis is None or series.sizes[axis] < needs.least:
        raise UnfoldrError(
            f"It has too few images of each slice: {series.sizes[axis] if axis else 1}, where "
            f"{options.model} needs at least {needs.least} times.",
            f"Give images at {needs.least} or more {needs.words}.",
        )
    count = series.sizes[axis]
    if not given:
        times = times[:count]  # A protocol may list more echoes than were measured.
        if len(times) < count or not any(times):
            raise UnfoldrError(
                f"The {needs.words} of its {count} images are missing.",
                "Give them with --times in milliseconds, such as --times 10,20,40.",
            )
        options.check(times, "The header")
    elif len(times) != count:
        raise UnfoldrError(
            f"It has {count} images of each slice, and --times gives {len(times)} times.",
            "Give one time for each. An array's axes are (echo, [slice,] y, x).",
        )
    return axis, times


def _tesla(series: Series, options: FitOptions) -> float:
    tesla = options.tesla or next(iter(series.header.sequence.get("field", ())), 0.0)
    if options.model == "fat-water" and not 0 < tesla < math.inf:
        raise UnfoldrError(
            "The field strength is missing, and the frequencies of fat depend on it.",
            "Give it with --tesla, such as --tesla 1.5 or --tesla 2.89.",
        )
    return tesla


def _mapper(stack: _Stack, options: FitOptions) -> Mapper:
    """With what a look at the whole scan tells."""
    separates, tesla = options.model == "fat-water", _tesla(stack.series, options)
    peaks, energies, imaginary = np.zeros(len(stack)), np.zeros(len(stack)), False
    for at in range(len(stack)):
        brightest = abs((images := stack[at]).astype(np.result_type(images, float))).max(0)
        imaginary |= bool(images.imag.any())
        if len(brightest := brightest[np.isfinite(brightest) & (brightest > 0)]):
            peaks[at], energies[at] = np.quantile(brightest, 0.99), brightest.sum()
    if not peaks.any():
        raise UnfoldrError("The images hold no signal.", "Check that they were exported whole.")
    if separates and not imaginary:
        raise UnfoldrError(
            "The images have no phase, and fat and water are told apart by it.",
            "Give the scanner's file, or images from recon --complex or --mag-phase.",
        )
    turned = separates and options.precession == "reversed"
    mapper = Mapper(options.model, stack.times, peaks.max(), tesla, options.bipolar, turned)
    if separates and options.precession == "auto":
        return mapper.oriented([stack[at] for at in _spread(energies, _SURVEYED)])
    return mapper


def _fill(stores: Mapping[str, IO[bytes]], stack: _Stack, mapper: Mapper) -> NDArray[Any]:
    """Fit every slice, from each volume's middle outwards. Gives the pixels fitted in each."""
    depth, counts = [1, *stack.sizes.values()][-1], np.zeros(len(stack))
    outwards = [*range(depth // 2, depth), *range(depth // 2 - 1, -1, -1)]
    order = [first + at for first in range(0, len(stack), depth) for at in outwards]
    middle = beside = None
    for at in progress.track(order, "Fitting"):
        beside = {depth // 2: None, depth // 2 - 1: middle}.get(at % depth, beside)
        maps = mapper(stack[at], beside)
        beside = maps.get("fieldmap")
        middle = beside if at % depth == depth // 2 else middle
        for name, values in maps.items():
            stores[name].seek(at * values.nbytes)
            stores[name].write(values.tobytes())
            stores[name].flush()
        counts[at] = np.isfinite(values).sum()
    if not counts.any():
        raise UnfoldrError(
            "No pixel has signal above the noise.",
            "Check that these are images. For k-space, add --axes, such as echo,coil,ky,kx.",
        )
    return counts


def _spread(amounts: NDArray[Any], most: int) -> list[int]:
    """Slices from all over the scan, among those that have a fair amount of signal."""
    filled = np.flatnonzero(amounts >= amounts.max() / 4)
    count = most if len(filled) >= most else min(len(filled), 3)
    return [int(part[len(part) // 2]) for part in np.array_split(filled, count)]


def _record(series: Series, mapper: Mapper, name: str) -> dict[str, str]:
    record = {"fit": mapper.model, "content": name, "units": UNITS[name.removesuffix(ERROR)]}
    record["times"] = ",".join(f"{time:g}" for time in mapper.times)
    if name == "fieldmap":  # Which way it turns the stored samples, for --field-map.
        record["sense"] = "-" if mapper.reversed else "+"
    return {**SOFTWARE, **record, **series.provenance}


def _facts(series: Series, mapper: Mapper, share: float) -> list[str]:
    kind = "complex" if series.pixels.dtype.kind == "c" else "real"
    times = ", ".join(f"{time:g}" for time in mapper.times)
    facts = [f"Fitted {kind} images at {times} ms. {1 - share:.0%} of the pixels have no signal."]
    if mapper.model == "fat-water":
        sense = "conjugated, to put fat below water" if mapper.reversed else "taken as stored"
        facts.append(f"The field strength is {mapper.tesla:g} T. The images were {sense}.")
    return facts


def _write_page(
    path: Path,
    stack: _Stack,
    stores: Mapping[str, IO[bytes]],
    shown: list[int],
    model: str,
    facts: list[str],
) -> None:
    from unfoldr.report.maps import write_maps_page

    rows = slice(None, None, -1 if stack.series.upwards else 1)
    maps = {name: stack.stored(store)[shown, rows] for name, store in stores.items()}
    which = f"Of {len(stack)} slices, these are shown: {', '.join(str(at + 1) for at in shown)}."
    write_maps_page(path, model, maps, [*facts, *[which] * (len(stack) > 1)])
