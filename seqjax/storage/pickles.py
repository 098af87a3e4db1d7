"""Opening pickles of classes that have moved. A pickle names each class by its module."""

import sys
import types
from typing import Any


def keep_importable(old_module: str, *moved: Any, **renamed: Any) -> None:
    """Let pickles find classes and functions under the module and name that a release gave them.

    Call it from the `__init__` of that module's package, which unpickling imports first.
    """
    module = sys.modules.setdefault(old_module, types.ModuleType(old_module))
    vars(module).update({each.__name__: each for each in moved}, **renamed)
