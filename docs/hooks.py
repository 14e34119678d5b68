"""MkDocs' hooks: the pages that are generated from the source, and the files from outside docs/."""

import inspect
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import unfoldr
from unfoldr.cli.app import app
from unfoldr.models.recipes import _FAMILIES, BUILT_IN, family_of, read_recipe
from unfoldr.models.settings import Section, TrainSettings
from unfoldr.options.record import _helps

_ROOT = Path(__file__).parents[1]
_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


class Calls(griffe.Extension):
    """Gives each call the signature and the docstring that `takes` makes for it at run time."""

    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        if not any(each.callable_path.endswith(".takes") for each in func.decorators):
            return
        call = getattr(unfoldr, func.name)
        func.docstring = griffe.Docstring(_unlinked(call.__doc__), parent=func, parser="google")
        func.parameters = griffe.Parameters(
            *(
                griffe.Parameter(
                    name,
                    kind=griffe.ParameterKind[each.kind.name.lower()],
                    default=None if each.default is each.empty else repr(each.default),
                )
                for name, each in inspect.signature(call).parameters.items()
            )
        )


def _outside() -> dict[Path, str]:
    """The repository's files that the manual links to, and their places in it."""
    cards = {card: f"models/{card.name}" for card in _ROOT.glob("src/unfoldr/weights/*.md")}
    texts = [*_ROOT.glob("examples/*.*"), _ROOT / "CITATION.cff"]
    pages = {_ROOT / name: name.lower() for name in ("CHANGELOG.md", "CONTRIBUTING.md")}
    return cards | pages | {text: f"files/{text.name}.txt" for text in texts}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path, place in _outside().items():
        files.append(File.generated(config, place, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Links are written for the repository, so that they work there too."""
    source, outside = Path(str(page.file.abs_src_path)), _outside()

    def moved(link: re.Match[str]) -> str:
        target = (source.parent / link[0]).resolve()
        place = outside.get(target) or os.path.relpath(target, _ROOT / "docs")
        return Path(os.path.relpath(place, Path(page.file.src_uri).parent)).as_posix()

    parts = {"commands": _commands, "exports": _exports, "recipes": _recipes}
    return re.sub(
        r"<!-- (\w+).*-->", lambda mark: "\n".join(parts[mark[1]]()), _LINK.sub(moved, markdown)
    )


def _commands() -> Iterator[str]:
    text = app.generate_docs()
    yield _unlinked(text[text.index("## unfoldr ") :])


def _unlinked(text: str) -> str:
    """Optional axes, as in ``[slice,] [set,]``, would pass for a link."""
    return text.replace(",] [", ",]\N{NO-BREAK SPACE}\N{WORD JOINER}[")


def _exports() -> Iterator[str]:
    for name in sorted(unfoldr.__all__, key=str.swapcase):
        yield f"::: {getattr(unfoldr, name).__module__}.{name}"
        options = {"heading": f"unfoldr.{name}", "toc_label": name, "inherited_members": True}
        yield f"    options: {json.dumps(options)}\n"


def _recipes() -> Iterator[str]:
    yield "## Every recipe\n"
    yield from _table({"train": TrainSettings()})
    recipes = {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}
    for family in _FAMILIES:
        names = [name for name in recipes if read_recipe(name).family == family]
        yield f"\n## The family `{family}`\n"
        yield f"Its built-in recipes are {', '.join(f'`{name}`' for name in names)}.\n"
        recipe = family_of(family).recipe(family=family)
        yield from _table({"": recipe} | {key: each for key, each in recipe if key != "train"})


def _table(sections: dict[str, Any]) -> Iterator[str]:
    tables = {name: each for name, each in sections.items() if isinstance(each, Section)}
    yield from (f"{text}\n" for each in tables.values() for text in _explanation(each))
    yield "| Field | Default | Meaning |\n|---|---|---|"
    for name, table in tables.items():
        owners = [each for each in type(table).__mro__[::-1] if issubclass(each, Section)]
        helps = dict(pair for each in owners for pair in _helps(each.__module__)[each.__name__])
        properties = table.model_json_schema()["properties"]
        for field, value in table.model_dump(mode="json").items():
            if field != "family" and not isinstance(getattr(table, field), Section):
                choices = ", ".join(f"`{each}`" for each in properties[field].get("enum", ()))
                meaning = " ".join(f"{choices and choices + '.'} {helps.get(field, '')}".split())
                default = "" if value is None else f"`{json.dumps(value)}`"
                yield f"| `{'.'.join(filter(None, (name, field)))}` | {default} | {meaning} |"


def _explanation(table: Section) -> list[str]:
    """The paragraphs of its docstring, after the title."""
    return inspect.cleandoc(type(table).__doc__ or "").split("\n\n")[1:]
