"""Opening pickles of classes that have moved. A pickle names each class by its module."""

import sys
import types


def keep_importable(old_module: str, **classes: type) -> None:
    """Let pickles find classes under the names that a release gave them, in a module now gone.

    Call it from the `__init__` of that module's package, which unpickling imports first.
    """
    vars(sys.modules.setdefault(old_module, types.ModuleType(old_module))).update(classes)
