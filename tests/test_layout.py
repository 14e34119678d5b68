"""The rules of docs/architecture.md that import-linter cannot check."""

import ast
from collections import Counter
from pathlib import Path

import unfoldr

MODULES = list(Path(unfoldr.__file__).parent.rglob("*.py"))


def test_no_two_public_functions_or_classes_share_a_name():
    names = Counter(
        node.name
        for path in MODULES
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_no_folder_has_more_than_15_modules():
    sizes = Counter(path.parent for path in MODULES if path.stem != "__init__")
    assert {folder: size for folder, size in sizes.items() if size > 15} == {}
