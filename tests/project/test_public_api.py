"""What is public stays as it is, has docstrings, and is in the reference."""

import ast
import sys
from pathlib import Path

import public_api
import write_reference
from commands import ROOT

PINNED = Path(__file__).with_name("public_api.txt")


def test_no_name_signature_or_option_is_lost_or_changed():
    """New ones pass. `python tools/public_api.py > tests/project/public_api.txt` pins them too."""
    assert set(PINNED.read_text().splitlines()) - set(public_api.listing()) == set()


def test_public_names_have_docstrings():
    owners = public_api.modules() | public_api.classes()
    described = {f"{owner}.{each.name}": each.doc for owner in owners for each in owners[owner] if each.is_documentable}
    assert {"aotgrad.exp", "aotgrad.Tensor.shape", "aotgrad.nn.Module.train"} <= described.keys()
    assert [name for name, doc in described.items() if not doc] == []


def test_the_reference_is_current():
    is_current = write_reference.PAGE.read_text() == write_reference.text()
    assert is_current, "run python tools/write_reference.py"


def test_a_public_module_shows_only_what_it_lists():
    """An import without an underscore would become API by accident."""
    for module, names in public_api.modules().items():
        if module not in public_api.ALIASED_MODULES:
            path = ROOT / module.replace(".", "/")
            body = ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()).body
            imports = [each for each in body if isinstance(each, ast.Import | ast.ImportFrom)]
            shown = {alias.asname or alias.name for each in imports for alias in each.names}
            unlisted = {name for name in shown - {each.name for each in names} if not name.startswith("_")}
            assert all(f"{module}.{name}" in sys.modules for name in unlisted), (module, unlisted)
