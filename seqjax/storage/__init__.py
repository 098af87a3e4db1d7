"""Model files: one safetensors file with a format version, written atomically, with no pickle."""

from seqjax.storage.files import atomic as atomic
from seqjax.storage.models import load, register, save

__all__ = ["load", "register", "save"]
