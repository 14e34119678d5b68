"""``unfoldr info``, ``recon`` and ``undersample``."""

import json as json_format
from dataclasses import asdict
from pathlib import Path

import unfoldr
from unfoldr.cli.options import (
    Axes,
    DeviceName,
    Flag,
    FrameShots,
    MaskOptions,
    MatrixSide,
    Output,
    Overwrite,
    TrajectoryName,
    Variable,
)
from unfoldr.cli.own_code import resolve_method


def info_command(
    file: Path,
    /,
    *,
    json: Flag = False,
    axes: Axes = None,
    variable: Variable = None,
    trajectory: TrajectoryName = None,
    matrix: MatrixSide = None,
    frame_shots: FrameShots = None,
) -> None:
    """Say what a scan's file holds, and which methods suit it.

    Args:
        file: Siemens twix, Philips, ISMRMRD, fastMRI, MATLAB, BART, NumPy or HDF5.
        json: Print one JSON object.
    """
    found = unfoldr.info(
        file,
        axes=axes,
        variable=variable,
        trajectory=trajectory,
        matrix=matrix,
        frame_shots=frame_shots,
    )
    print(json_format.dumps(asdict(found)) if json else found)


def recon_command(
    source: Path,
    /,
    *,
    output: Output,
    method: str | None = None,
    model: Path | None = None,
    axes: Axes = None,
    variable: Variable = None,
    trajectory: TrajectoryName = None,
    matrix: MatrixSide = None,
    frame_shots: FrameShots = None,
    maps: Path | None = None,
    reference: Path | None = None,
    noise: Path | None = None,
    repair: bool = True,
    denoise: Flag = False,
    denoise_strength: float | None = None,
    normalise: Flag = False,
    unring: Flag = False,
    interpolate: int = 1,
    complex: Flag = False,
    mag_phase: Flag = False,
    uncertainty: Path | None = None,
    kspace: Path | None = None,
    save_maps: Path | None = None,
    fov: str | None = None,
    recentre: Flag = False,
    keep_patient: Flag = False,
    device: DeviceName = None,
    format: str | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct a scan, or every scan in a folder.

    Args:
        source: A twix, Philips, ISMRMRD, fastMRI, MATLAB, BART, NumPy or HDF5 file, or a folder.
        output: The picture: .nii.gz, .nii, .dcm, .mrd, .png, .gif, .mp4, .npy, .cfl or .h5.
            For a folder, a folder.
        method: auto (the default), zero-filled, grappa, raki, residual-raki, sense or l1-wavelet;
            for a time series also streaming, l1-l1 or view-sharing; or your own, as
            module:function or file.py:function.
        model: A trained model's run folder or file, in place of a method.
        maps: Sensitivity maps of your own: a .npy of ([slice,] [set,] coil, y, x), or BART's.
        reference: A centred, fully sampled block of k-space to calibrate on, in the scan's axes.
        noise: Noise samples (coil, sample), to whiten the coils with.
        repair: Mend spikes and noisy channels, and report them.
        denoise: Remove noise, by the level that the scan shows.
        denoise_strength: A factor on that level, such as 0.7 for a gentler result.
        normalise: Remove the coils' shading.
        unring: Remove Gibbs ringing.
        interpolate: Give this many times the pixels along x and y, by Fourier interpolation.
        complex: Keep the phase, and its differences between echoes, repetitions and frames.
        mag_phase: As --complex, written as BIDS's pair of NIfTI files, part-mag and part-phase.
        uncertainty: Also write the expected error of each pixel here.
        kspace: Also write the completed k-space here: .npy, .cfl or .h5.
        save_maps: Also write the sensitivity maps here: .npy or .cfl.
        fov: The picture's size in mm, as readout x phase x slice, such as 256x192x3.
        recentre: Shift the picture by half its size, if the object lies in its corners.
        keep_patient: Copy the patient's name, ID, birth date and sex into DICOM.
        format: The suffix of a folder's pictures. Default: the input's own, or else nii.gz.
    """
    unfoldr.reconstruct(
        source,
        output,
        method=method and resolve_method(method),
        model=model,
        axes=axes,
        variable=variable,
        trajectory=trajectory,
        matrix=matrix,
        frame_shots=frame_shots,
        maps=maps,
        reference=reference,
        noise=noise,
        repair=repair,
        denoise=denoise,
        denoise_strength=denoise_strength,
        normalise=normalise,
        unring=unring,
        interpolate=interpolate,
        complex=complex,
        mag_phase=mag_phase,
        uncertainty=uncertainty or False,
        kspace=kspace,
        save_maps=save_maps,
        device=device,
        fov=fov,
        recentre=recentre,
        keep_patient=keep_patient,
        format=format,
        overwrite=overwrite,
    )


def undersample_command(
    source: Path,
    /,
    *,
    output: Output,
    mask: MaskOptions = MaskOptions(),  # noqa: B008
    axes: Axes = None,
    variable: Variable = None,
    trajectory: TrajectoryName = None,
    matrix: MatrixSide = None,
    frame_shots: FrameShots = None,
    format: str | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Keep only the samples of a mask, as a faster scan would have.

    Args:
        source: A scan's file, or a folder of them.
        output: The k-space: .npy, .cfl or fastMRI's .h5; along a trajectory, .h5. For a folder,
            a folder.
        format: The suffix of a folder's outputs. Default: the input's own, or else npy.
    """
    unfoldr.undersample(
        source,
        output,
        mask.spec(),
        axes=axes,
        variable=variable,
        trajectory=trajectory,
        matrix=matrix,
        frame_shots=frame_shots,
        format=format,
        overwrite=overwrite,
    )
