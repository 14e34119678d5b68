"""Self-contained HTML pages. All text is escaped, and all images are embedded."""

import base64
import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps, rc_context
from numpy.typing import ArrayLike
from PIL import Image

from unfoldr import __version__
from unfoldr.errors import UnfoldrError
from unfoldr.io.targets import Target

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def page_target(path: str | Path) -> Target:
    """The output for a report that the user wants at `path`."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise UnfoldrError(f"The report {path} is a web page.", "End its name with .html.")
    return Target(Path(path), "report")


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill a file of ``templates/``, which extends ``base.html``, and write it."""
    pages = Environment(
        loader=PackageLoader("unfoldr.report"), autoescape=True, undefined=StrictUndefined
    )
    text = pages.get_template(template).render(version=__version__, **values)
    path.write_text(text, encoding="utf-8", errors="replace")


def picture_uri(image: ArrayLike, peak: float, colours: str | None = None) -> str:
    """An image from 0 to `peak`, grey or in a colour map of matplotlib's, for ``<img src>``.

    Several frames ``(time, y, x)`` make an animation.
    """
    levels = np.clip(np.asarray(image) / (peak or 1), 0, 1)
    frames = levels.reshape(-1, *levels.shape[-2:])
    return rgb_uri(*(colormaps[colours](each)[..., :3] if colours else each for each in frames))


def rgb_uri(*frames: ArrayLike) -> str:
    """An image ``(y, x[, 3])`` in 0..1, or an animation of several, for ``<img src>``."""
    levels = (np.round(255 * np.asarray(each).clip(0, 1)).astype(np.uint8) for each in frames)
    (first, *rest), buffer = map(Image.fromarray, levels), io.BytesIO()
    if rest:
        first.save(buffer, "webp", save_all=True, append_images=rest, duration=80, quality=92)
    else:
        first.save(buffer, "png")
    return _uri(buffer, "image/webp" if rest else "image/png")


def figure_uri(figure: "Figure") -> str:
    """A plot, for ``<img src>``."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120, bbox_inches="tight")
    return _uri(buffer)


def vector_uri(figure: "Figure", kind: Literal["svg", "pdf"]) -> str:
    """A figure at its own size: SVG for ``<img src>``, or PDF with TrueType fonts for a link."""
    buffer = io.BytesIO()
    undated = {"Date" if kind == "svg" else "CreationDate": None}
    with rc_context({"pdf.fonttype": 42, "svg.hashsalt": "unfoldr"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # Users' names, in any script.
        figure.savefig(buffer, format=kind, dpi=300, metadata=undated, bbox_inches="tight")
    return _uri(buffer, "image/svg+xml" if kind == "svg" else "application/pdf")


def _uri(content: io.BytesIO, kind: str = "image/png") -> str:
    return f"data:{kind};base64," + base64.b64encode(content.getvalue()).decode()
