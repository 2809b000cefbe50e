"""The public API can only grow. Running this module with `python -m` pins what has been added."""

import dataclasses
import inspect
import re
import typing
from pathlib import Path

import relay_patterns
import tvm_rnn

ROOT = Path(__file__).parents[2]
PINNED = ROOT / "tests/fixtures/public_api.txt"
PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (tvm_rnn, relay_patterns)
    for name in package.__all__
}


def methods_of(kind):
    members = {name: m for name, m in vars(kind).items() if not name.startswith("_")}
    members = {name: getattr(m, "fget", m) for name, m in members.items()}
    members = {name: getattr(m, "__func__", m) for name, m in members.items()}
    return {name: m for name, m in members.items() if inspect.isfunction(m)}


def signature_facts(name, function):
    signature = inspect.signature(function)
    yield f"{name} -> {signature.return_annotation}"
    for position, parameter in enumerate(signature.parameters.values()):
        if parameter.name != "self":
            place = "keyword" if parameter.kind >= parameter.KEYWORD_ONLY else position
            text = re.sub(r"<function .*>", "...", str(parameter)).replace("'", "")
            yield f"{name} takes [{place}] {text}"


def facts():
    """A line for everything that a caller may rely on."""
    for name, value in PUBLIC.items():
        yield name
        if inspect.isfunction(value):
            yield from signature_facts(name, value)
        if dataclasses.is_dataclass(value):
            fields = [f for f in dataclasses.fields(value) if not f.name.startswith("_")]
            yield from (f"{name}.{field.name}: {field.type}" for field in fields)
        if value is tvm_rnn.CustomCell:  # the one class that users construct
            yield from signature_facts(name, value)
        for member, function in methods_of(value).items() if inspect.isclass(value) else ():
            if isinstance(vars(value)[member], property):
                yield f"{name}.{member}: {inspect.signature(function).return_annotation}"
            else:
                yield from signature_facts(f"{name}.{member}", function)


def unpinned():
    pinned = set(PINNED.read_text().splitlines())
    return [fact for fact in facts() if fact not in pinned]


def test_nothing_is_withdrawn_or_changed():
    assert not set(PINNED.read_text().splitlines()) - set(facts())


def test_every_addition_is_pinned_and_breaks_no_call():
    pinned = PINNED.read_text().splitlines()
    for name, _, parameter in (fact.partition(" takes ") for fact in unpinned()):
        is_old = any(line.startswith(f"{name} -> ") for line in pinned)
        assert not (parameter and is_old) or " = " in parameter, f"{parameter} needs a default"
    assert not unpinned(), "run `python -m tests.repository.test_public_api`"


def classes_in(hint):
    parts = hint if isinstance(hint, list) else typing.get_args(hint)
    yield from (found for part in parts for found in classes_in(part))
    if isinstance(hint, type) and hint.__module__.startswith(("tvm_rnn", "relay_patterns")):
        yield hint


def test_no_private_class_is_reachable():
    leaks = set()
    for name, value in PUBLIC.items():
        parts = [value, *methods_of(value).values()] if inspect.isclass(value) else [value]
        for part in filter(callable, parts):
            for member, hint in typing.get_type_hints(part).items():
                private = [kind for kind in classes_in(hint) if kind not in PUBLIC.values()]
                if private and not member.startswith("_"):
                    leaks.add((name, member, *private))
    assert not leaks


def test_every_name_and_field_is_documented():
    page = (ROOT / "docs/python-api.md").read_text()
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    names = {re.match(r"[\w.]+", fact)[0].rpartition(".")[2] for fact in facts()}
    assert not names - words


if __name__ == "__main__":
    PINNED.write_text(PINNED.read_text() + "".join(f"{fact}\n" for fact in unpinned()))
