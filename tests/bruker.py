"""Made-up Bruker scans of a few bright points, written loop by loop as the pulse programs run.

The samples come from the points' places in the subject, and not from a transform of an image. So an
image with a point in the right place has the right order, signs, offsets and geometry.
"""

from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

AXIAL = (1, 0, 0), (0, 1, 0), (0, 0, 1)
WIDTH = 1.1  # Of a point, in millimetres. Voxels are 1 mm.


def jcamp(values: dict[str, Any]) -> str:
    def record(name: str, value: Any) -> str:
        if np.ndim(value):
            words = [str(each) for each in np.ravel(value)]
            body = (
                f"@{len(words)}*({words[0]})"
                if len(set(words)) == 1 < len(words)
                else " ".join(words)
            )
            value = f"( {', '.join(map(str, np.shape(value)))} )\n{body}"
        return f"##${name}={value}\n$$ A comment\n"

    records = (record(name, value) for name, value in values.items() if value is not None)
    return f"##TITLE=Parameter List\n##OWNER=Olga\n{''.join(records)}##END=\n"


@dataclass
class Made:
    """A scan. Sizes are (readout, phase[, partition]), and `gradients` is in Bruker's frame."""

    version: str = "PV-360.3.6"
    matrix: tuple[int, ...] = (24, 16)
    oversampling: tuple[float, ...] = (1, 1, 1)
    order: tuple[int, ...] = (0,)
    steps: Any = None
    kx: Any = None
    train: int = 1
    echoes: int = 1
    frames: int = 1
    sets: int = 1
    repetitions: int = 1
    averages: int = 1
    gains: tuple[float, ...] = (1,)
    gradients: Any = AXIAL
    offset: tuple[float, float, float] = (0, 0, 0)
    word: str = "<i4"
    bipolar: bool = False
    echoes_first: bool = False
    epi: bool = False
    twice: bool = False
    more: dict[str, Any] = field(default_factory=dict)

    def points(self, at: int) -> np.ndarray:
        """Those of a slice, along its gradients from the isocentre. The first is the brightest."""
        centre = np.add(self.offset, [0, 0, 3 * at])
        return centre + np.array([[4 - at, -3, 1.5], [-5, 2, -0.5]]) * [1, 1, len(self.matrix) - 2]

    def brightest(self, at: int) -> np.ndarray:
        """In LPS."""
        return self.points(at)[0] @ self.gradients * [-1, -1, 1]

    def level(self, weighting: int, repetition: int, inner: int) -> float:
        return 0.5**weighting * 1.3**repetition * 0.8**inner

    def line(self, at: int, kx: np.ndarray, ky: int, kz: int) -> np.ndarray:
        """``(coil, sample)``. The partitions' gradient is negated."""
        views = np.array([*self.matrix, 1][:3]) * self.oversampling
        k = np.stack(np.broadcast_arrays(kx, ky, -kz), 1) / views
        tuned = not self.epi or "360" in self.version
        points = self.points(at) - [self.offset[0] * tuned, 0, 0]
        sensitivities = np.exp(1j * np.outer(np.arange(len(self.gains)), [1, 2.5])) * [1, 0.6]
        blur = np.exp(-2 * (np.pi * WIDTH) ** 2 * np.square(k).sum(1))
        return sensitivities @ np.exp(2j * np.pi * points @ k.T) * blur

    def write(self, folder: Path) -> Path:
        new, count, slices = "360" in self.version, len(self.matrix), len(self.order)
        grid = np.rint(np.multiply(self.matrix, self.oversampling[:count])).astype(int)
        kx, ky, kz = (np.arange(n) - n // 2 for n in [*grid, 1][:3])
        kx = kx if self.kx is None else np.array(self.kx)
        steps = np.array(ky if self.steps is None else self.steps)
        steps = steps if steps.ndim == 2 else np.array([(y, z) for z in kz for y in steps])
        inner = self.echoes * self.frames
        objects = list(product(range(self.sets), self.order, range(inner)))
        if self.frames > 1:
            objects.sort(key=lambda it: it[2])
        rng, blocks = np.random.default_rng(0), []
        trains = steps.reshape(-1, self.train, 2).repeat(1 + self.twice, 1)
        for repetition, _, train in product(range(self.repetitions), range(self.averages), trains):
            turns = list(product(objects, enumerate(train)))
            if self.echoes_first:
                turns = np.arange(len(turns)).reshape(-1, inner, self.train).mT.ravel()
                turns = [(objects[n // self.train], (0, train[n % self.train])) for n in turns]
            for (weighting, at, echo), (place, step) in turns:
                backward = place % 2 if self.epi else self.bipolar and echo % 2
                k = (-kx - 0.4 if self.epi else kx[::-1]) if backward else kx
                line = self.line(at, k, *step) * self.level(weighting, repetition, echo) * 1e4
                line += rng.normal(size=(*line.shape, 2)) @ [1, 1j]
                line *= np.exp(0.3j * backward * self.epi)
                if self.epi and place:
                    blocks[-1] = np.concatenate([blocks[-1], line], 1)
                else:  # An echo train follows its navigator.
                    blocks.append(np.pad(line, [(0, 0), (7 * self.epi, 0)], constant_values=9e4))
        words = (np.array(blocks) / np.array(self.gains)[:, None]).view(float)
        stored = np.rint(words).astype(self.word).reshape(len(words), -1).view(np.uint8)
        job = new or self.averages > 1
        padding = 0 if job or self.epi else -stored.shape[1] % 1024
        folder.mkdir(parents=True)
        np.pad(stored, [(0, 0), (0, padding)]).tofile(folder / ("rawdata.job0" if job else "fid"))

        kind = {"i4": "32BIT_SGN_INT", "i2": "16BIT_SGN_INT", "f4": "32BIT_FLOAT"}[self.word[1:]]
        acqp = {
            "ACQ_sw_version": f"( 65 )\n<{self.version}>",
            "ACQ_protocol_name": "( 64 )\n<T2 Minnie by Olga>",
            "ACQ_dim": count,
            "ACQ_size": [1024, 1] if new else [words.shape[-1], len(steps)],
            "ACQ_jobs": f"( 1 )\n({words.shape[-1]}, 1, 0, 1, 64, 100, 1, 1, <job0>)",
            "ACQ_word_size": "_32_BIT",
            "GO_raw_data_format": None if new else f"GO_{kind}",
            "GO_block_size": "Standard_KBlock_Format" if padding else None,
            "BYTORDA": "little" if self.word[0] == "<" else "big",
            "ACQ_phase_factor": 1 if new or self.epi else self.train,
            "ACQ_rare_factor": self.train,
            "NI": len(objects),
            "NR": self.repetitions,
            "NAE": self.averages,
            "NSLICES": slices,
            "ACQ_n_echo_images": inner,
            "ACQ_obj_order": [(w * slices + at) * inner + echo for w, at, echo in objects],
            "ACQ_echo_time": 5.0 * np.arange(1, self.echoes + 1),
            "ACQ_patient_pos": "Foot_Left",
            "ACQ_grad_matrix": None if new else [self.gradients] * slices,
            "ACQ_read_offset": [self.offset[0]] * slices,
            "ACQ_phase1_offset": [self.offset[1]] * slices,
            "ACQ_slice_offset": self.offset[2] + 3 * np.arange(slices),
        }
        method = {
            "Method": "<Bruker:Made>",
            "PVM_Matrix": self.matrix,
            "PVM_Fov": self.matrix,
            "PVM_AntiAlias": self.oversampling[:count],
            "PVM_SliceThick": 1,
            "PVM_RepetitionTime": 100,
            "PVM_ScanTime": 2000 * self.repetitions,
            "PVM_EchoPosition": 100 * (kx < 0).mean(),
            "PVM_EncNReceivers": len(self.gains),
            "PVM_EncChanScaling": self.gains,
            "PVM_NMovieFrames": self.frames,
            "PVM_ObjOrderList": self.order,
            "PVM_SPackArrGradOrient": [self.gradients],
            "EchoAcqMode": "allEchoes" if self.bipolar else "positiveReadOutEchoes",
        }
        if new:
            method |= {"PVM_EncGenSteps1": steps[:, 0], "PVM_EncGenSteps2": steps[:, 1]}
        else:
            method |= {"PVM_EncSteps1": steps[: len(steps) // len(kz), 0], "PVM_EncSteps2": kz}
        if self.epi:
            method |= {
                "PVM_EpiNEchoes": trains.shape[1],
                "PVM_EpiCombine": "Yes" if self.twice else "No",
                "PVM_EpiMatrix": [len(kx), len(steps)],
                "PVM_EpiTrajAdjYesNo": "Yes",
                "PVM_EpiTrajAdjkx": kx - kx[0],
            }
        (folder / "acqp").write_text(jcamp(acqp))
        (folder / "method").write_text(jcamp(method | self.more))
        return folder
