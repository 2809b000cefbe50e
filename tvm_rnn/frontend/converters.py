"""The table from the operators of a format to the functions that convert them."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Converter = TypeVar("_Converter")


class Converters(dict[str, _Converter]):
    """The first line of a converter's docstring is its note in the documented list of operators."""

    def register(self, names: str, *args: Any, **kwargs: Any) -> Callable[[_Function], _Function]:
        """Decorate the converter of these operators, with spaces between their names.

        It is called with any further arguments given here, as well as with the call.
        """

        def decorate(function: _Function) -> _Function:
            converter: Any = partial(function, *args, **kwargs)
            self.update(dict.fromkeys(names.split(), converter))
            return function

        return decorate


def register_all(package: str) -> None:
    """Import every module of a format's package, so that it registers its converters."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
