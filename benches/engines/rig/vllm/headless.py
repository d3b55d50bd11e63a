"""Lets vLLM's scheduler and metrics be imported with no torch and no GPU. The package imports this first.

The packages in ABSENT become hollow: every name in them exists, and does nothing. No scheduling decision and no metric
passes through them.
"""

import abc
import importlib.abc
import importlib.machinery
import os
import sys
import types
from typing import Any

ABSENT = (
    *("torch", "transformers", "aiohttp", "pybase64", "uvloop", "cpuinfo", "llguidance", "xgrammar"),
    *("torchcodec", "huggingface_hub", "safetensors", "tokenizers"),
    *("vllm.env_override", "vllm.config.quantization", "vllm.model_executor", "vllm.compilation", "vllm.v1.worker"),
    *("vllm._aiter_ops", "vllm.v1.attention.ops"),
)


class HollowType(abc.ABCMeta):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__") or name in ("_is_protocol", "_fields"):
            raise AttributeError(name)
        return hollow_member(cls, name)

    def __getitem__(cls, _: Any) -> Any:
        return cls

    def __iter__(cls) -> Any:
        return iter(())

    def __get_pydantic_core_schema__(cls, *_: Any) -> dict[str, str]:
        return {"type": "any"}

    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        is_decorating = cls.__module__ == __name__ and len(args) == 1 and callable(args[0]) and not keywords
        return args[0] if is_decorating else super().__call__(*args, **keywords)


class Hollow(metaclass=HollowType):
    def __init__(self, *_: Any, **__: Any) -> None: ...

    def __init_subclass__(cls, **_: Any) -> None: ...

    def __call__(self, *args: Any, **_: Any) -> Any:
        return args[0] if args else self

    def __getattr__(self, name: str) -> Any:
        return getattr(Hollow, name)

    def __bool__(self) -> bool:
        return False

    def __radd__(self, other: Any) -> Any:
        return other


def hollow_member(owner: Any, name: str) -> Any:
    member = HollowType(name, (Hollow,), {"__module__": __name__})
    if owner is not Hollow:
        setattr(owner, name, member)
    return member


class HollowModule(types.ModuleType):
    __version__ = "2.14.0"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return hollow_member(self, name)


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        is_absent = any(f"{name}.".startswith(f"{package}.") for package in ABSENT)
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_absent else None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> types.ModuleType:
        return HollowModule(spec.name)

    def exec_module(self, _: types.ModuleType) -> None: ...


os.environ |= {"VLLM_LOGGING_LEVEL": "ERROR", "VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1"}
sys.meta_path.insert(0, Finder())
torch = importlib.import_module("torch")
for kind, sizes in {"bool": [8], "uint": [8, 16, 32, 64], "int": [8, 16, 32, 64], "float": [16, 32, 64]}.items():
    for bits in sizes:
        dtype = torch.dtype()
        dtype.itemsize = bits // 8
        setattr(torch, kind if kind == "bool" else f"{kind}{bits}", dtype)
