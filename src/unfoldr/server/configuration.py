"""What a client's configuration asks for. It only ever picks from names that are known here."""

import json
from dataclasses import dataclass, replace
from typing import Any

from unfoldr.errors import UnfoldrError
from unfoldr.options.methods import METHODS
from unfoldr.server.messages import MessageId, TextMessage

_NAME_KEYS = "config", "customconfig", "method"  # FIRE's two, and ours. A later one prevails.
_SWITCHES = "complex", "uncertainty", "denoise", "sharpen", "scanner"
_TRUTHS = {"true": True, "1": True, "false": False, "0": False, "": False}


@dataclass(frozen=True)
class Configuration:
    """The method, or None for the server's own, and the options of these names.

    Attributes:
        unknown: The start of a name that was asked for in vain, for the log.
    """

    method: str | None = None
    complex: bool = False
    uncertainty: bool = False
    scanner: bool = False
    unknown: str = ""
    denoise: bool = False
    sharpen: bool = False

    def after(self, message: TextMessage) -> "Configuration":
        """With what a message says: a name, or a JSON object that may lie under ``parameters``."""
        text = message.content.decode(errors="replace").strip()
        if message.id == MessageId.CONFIG_FILE or (
            message.id == MessageId.CONFIG_TEXT and _method(text)
        ):
            return self._named(text)
        chosen, fields = self, _fields(text, strict=message.id == MessageId.CONFIG_TEXT)
        for key in _NAME_KEYS:
            if isinstance(name := fields.get(key), str) and name:
                chosen = chosen._named(name)
        switches: dict[str, Any] = {
            key: _TRUTHS.get(str(fields[key]).lower()) for key in _SWITCHES if key in fields
        }
        for key, value in switches.items():
            if value is None:
                raise UnfoldrError(f"The option {key} has an unknown value.", "Give true or false.")
        return replace(chosen, **switches)

    def _named(self, name: str) -> "Configuration":
        if method := _method(name):
            return replace(self, method=method, unknown="")
        return replace(self, unknown=name[:40])


def _method(name: str) -> str | None:
    """Gadgetron's clients name an XML file."""
    stem = name.strip().lower().removesuffix(".xml").replace("_", "-")
    return stem if stem in METHODS else None


def _fields(text: str, strict: bool) -> dict[str, Any]:
    """Text that is no JSON object was meant for another server, and says nothing."""
    if not text.startswith("{"):
        return {}
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        if not strict:
            return {}
        raise UnfoldrError(
            "The configuration is not valid JSON.", 'Send such as {"method": "grappa"}.'
        ) from error
    inner = fields.get("parameters")
    return dict(fields | inner if isinstance(inner, dict) else fields)
