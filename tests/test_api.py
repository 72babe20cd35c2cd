"""docs/api.md and the code agree, in names and in signatures."""

import ast
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import hil
from hil import testing

PAGE = (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")
HEAD = r"^ *- ((?:`[^`]+`,?\s*)+):"
PUBLIC = [f"{module.__name__}.{name}" for module in (hil, testing) for name in module.__all__]


def entries(page):
    """Each name that heads a bullet, with its arguments. `.name` belongs to the bullet above."""
    for head in re.findall(HEAD, page, re.MULTILINE):
        for name, arguments in re.findall(r"`([\w.]+)(\([^`]*\))?`", head):
            if not name.startswith("."):
                owner = name
            yield owner + name if name.startswith(".") else name, arguments


def signature(name):
    """With no annotations and no `self`, and `...` for a default that is a function."""
    parameters = [
        each.replace(
            annotation=each.empty, default=... if inspect.isfunction(each.default) else each.default
        )
        for each in inspect.signature(pkgutil.resolve_name(name)).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def exists(name):
    """As an attribute, a field, or something that `__init__` sets."""
    path, _, last = name.rpartition(".")
    owner = pkgutil.resolve_name(path)
    if hasattr(owner, last) or last in inspect.get_annotations(owner):
        return True
    return inspect.isclass(owner) and any(
        isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr == last
        for node in ast.walk(ast.parse(inspect.getsource(owner)))
    )


def problems(page):
    found = dict(entries(page))
    for name in PUBLIC:
        if not any(f"{each}.".startswith(f"{name}.") for each in found):
            yield f"{name} is not on the page"
    for name, arguments in found.items():
        if not exists(name):
            yield f"{name} does not exist"
            continue
        is_function = name in PUBLIC and inspect.isroutine(pkgutil.resolve_name(name))
        if (arguments or is_function) and " ".join(arguments.split()) != signature(name):
            yield f"{name} takes {signature(name)}"


def test_the_reference_agrees_with_the_code():
    assert list(problems(PAGE)) == []


def test_no_bullet_escapes_the_check():
    assert all(re.match(HEAD, bullet) for bullet in re.split(r"\n(?= *- )", PAGE)[1:])


@pytest.mark.parametrize(
    ("right", "wrong", "problem"),
    [
        ("- `hil.evaluate(", "`hil.evaluate(", "hil.evaluate is not on the page"),
        ("`.costs`", "`.prices`", "hil.Run.prices does not exist"),
        ("balls=64", "balls=16", "hil.evaluate takes"),
        ("(task, controllers, *,", "(task, controllers,", "hil.evaluate takes"),
        ("`.episode(index)`", "`.episode(number)`", "hil.Run.episode takes (index)"),
        ("`hil.testing.rigs(task)`", "`hil.testing.rigs`", "hil.testing.rigs takes (task)"),
    ],
)
def test_a_page_that_is_wrong_fails(right, wrong, problem):
    (found,) = problems(PAGE.replace(right, wrong))
    assert found.startswith(problem)
