"""Finding, overriding and checking recipes."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from unfoldr.errors import UnfoldrError, about
from unfoldr.models.family import Family, Recipe, imported

BUILT_IN = Path(__file__).parents[1] / "recipes"

# A family's module is imported only when a recipe names it.
_FAMILIES = {
    "default": "models.auto:AUTO",
    "denoiser": "models.auto:DENOISER",
    "dynamic": "models.dynamic:DYNAMIC",
    "merger": "models.auto:MERGER",
    "mri": "models.mri:MRI",
    "sequence": "models.sequence:SEQUENCE",
}


def family_of(name: object) -> Family[Any]:
    """The family that a recipe's ``family`` field names."""
    if not isinstance(name, str) or name not in _FAMILIES:
        raise UnfoldrError(
            f"The recipe's family is {name!r}.", f"Set family to one of: {', '.join(_FAMILIES)}."
        )
    family: Family[Any] = imported(_FAMILIES[name])
    return family


def read_recipe(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a built-in recipe or a TOML file. `overrides` has dotted keys, like ``train.rate``."""
    fields = _fields(source)
    with about(source):
        return parse_recipe(fields, overrides)


def parse_recipe(fields: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Check `fields`, with their `overrides`, against their family's schema."""
    for key, value in (overrides or {}).items():
        *tables, name = key.split(".")
        for table in reversed(tables):
            name, value = table, {name: value}
        fields = _merged(fields, {name: value})
    try:
        return family_of(fields.get("family")).recipe.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        problem = "there is no such field" if first["type"] == "extra_forbidden" else first["msg"]
        raise UnfoldrError(
            f"{place or 'recipe'}: {problem}.",
            "Correct it; the manual lists the fields under Recipes.",
        ) from error


def _fields(source: str | Path) -> dict[str, Any]:
    """The file's tables, on top of those of the built-in recipe that its ``base`` names."""
    built_in = {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}
    path = built_in.get(str(source).lower(), Path(source))
    if not path.is_file():
        raise UnfoldrError(
            f"There is no recipe {source}.", f"Give a TOML file or one of: {', '.join(built_in)}."
        )
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UnfoldrError(f"{path} is not TOML: {error}.", "Save it as TOML in UTF-8.") from error
    if "base" not in fields:
        return fields
    base = str(fields.pop("base")).lower()
    if base not in built_in:
        raise UnfoldrError(
            f"{path}: the base {base!r} is not built in.", f"Use one of: {', '.join(built_in)}."
        )
    return _merged(_fields(base), fields)


def _merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(old)
    for key, value in new.items():
        tables = isinstance(value, dict) and isinstance(old.get(key), dict)
        merged[key] = _merged(old[key], value) if tables else value
    return merged
