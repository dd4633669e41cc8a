"""The public names and signatures, which are a promise.

`surface.txt` may gain lines, and options with defaults. Any other change breaks somebody's script.
To rewrite it, run this file.
"""

import dataclasses
import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import lastgood

PINNED = Path(__file__).with_name("surface.txt")
FRAMEWORKS = "lightning", "torch", "transformers", "xgboost"
MODULES = "lastgood", *(f"lastgood.{name}" for name in FRAMEWORKS)
CONSTRUCTED = {
    "Audio",
    "Histogram",
    "Image",
    "SummaryWriter",
    "Table",
    "DataIter",
    "Guard",
    "Loader",
    "Seq2SeqTrainer",
    "StorageReader",
    "StorageWriter",
    "Trainer",
}
PROTOCOLS = {"__enter__", "__exit__", "__iter__", "__len__", "__next__"}


def items(module):
    module = importlib.import_module(module)
    return {name: getattr(module, name) for name in module.__all__}


def is_ours(item):
    return item.__module__.partition(".")[0] == "lastgood"


def members(kind):
    found = {name: member for base in reversed(kind.__mro__) if is_ours(base) for name, member in vars(base).items()}
    named = {name: member for name, member in found.items() if not name.startswith("_") or name in PROTOCOLS}
    fields = getattr(kind, "_fields", ()) or getattr(kind, "__dataclass_fields__", ())
    return {name: member for name, member in sorted(named.items()) if name not in fields}


def signature(function):
    """Leaves out annotations, whose spelling is no promise."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([one.replace(annotation=one.empty) for one in parameters if one.name != "self"])


def describe(name, item):
    if not inspect.isclass(item):
        yield f"{name}{signature(item)}"
        return
    bases = [base for base in item.__bases__ if base is not object and not (is_ours(base) and "._" in base.__module__)]
    yield f"class {name}({', '.join(base.__name__ for base in bases)})"
    if dataclasses.is_dataclass(item):
        # Only a class whose signature is pinned may take a field by its position.
        assert item.__dataclass_params__.frozen
        assert item.__name__ in CONSTRUCTED or all(field.kw_only for field in dataclasses.fields(item))
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(item))
    if item.__name__ in CONSTRUCTED or issubclass(item, tuple):
        yield f"{name}{signature(item if issubclass(item, tuple) else item.__init__)}"
    for key, member in members(item).items():
        if isinstance(member, property):
            yield f"{name}.{key}{', settable' if member.fset else ''}"
        else:
            yield f"{name}.{key}{'' if key in PROTOCOLS else signature(getattr(item, key))}"


def surface():
    named = ((f"{module}.{name}", item) for module in MODULES for name, item in items(module).items())
    return [line for name, item in named for line in describe(name, item)]


def test_names_and_signatures_are_as_pinned():
    assert surface() == PINNED.read_text().splitlines()


@pytest.mark.parametrize("module", MODULES)
def test_only_public_items_have_public_names_and_each_is_documented(module):
    public = items(module)
    assert {name for name in dir(sys.modules[module]) if name[0] != "_"} - set(FRAMEWORKS) == set(public)
    assert module == "lastgood" or not set(FRAMEWORKS) & set(dir(sys.modules[module]))
    for name, item in public.items():
        assert item.__module__ == module
        assert item.__doc__ and not item.__doc__.startswith(f"{name}("), name
        for key, member in members(item).items() if inspect.isclass(item) else ():
            assert member.__doc__ or key in PROTOCOLS, f"{name}.{key}"


def test_a_missing_framework_is_named():
    script = f"""import sys, lastgood
sys.modules.update(dict.fromkeys([*{FRAMEWORKS}, "pytorch_lightning"]))
for name in {FRAMEWORKS}:
    try:
        getattr(lastgood, name)
    except ImportError as error:
        print(error)
lastgood.torch"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.count("which is not installed; run: pip install") == len(FRAMEWORKS)
    assert done.stderr.splitlines()[-1].startswith("lastgood.DependencyError: lastgood.torch needs torch")
    assert issubclass(lastgood.DependencyError, lastgood.Error)


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
