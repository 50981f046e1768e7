"""Acting on another library once the program imports it, without importing it ourselves."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from typing import Any


class ImportWatcher:
    """An entry for `sys.meta_path` that calls a function once a module has run, and then leaves."""

    def __init__(self, module: str, function: Callable[[], None]) -> None:
        self._module = module
        self._function = function

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._module:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_call(module: Any) -> None:
            del spec.loader.exec_module
            execute(module)
            self._function()

        spec.loader.exec_module = execute_and_call
        return spec
