"""Running a network that is defined in torch: through OpenVINO on a CPU, in torch on a GPU.

A CPU worker imports torch only to export a network that is not yet in the cache.
"""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from filelock import FileLock

from ...data_manifests import staging_folder, unique_name
from ...data_manifests.atomic import move_into_place
from ...pipeline import Runtime, cache_folder, digest_of, read_json, write_json
from ...pipeline.running.gpu_client import Forward, RemoteNetwork, handover
from ...pipeline.running.gpu_server import GpuServer

EXPORT_FORMAT = 7
Precision = Literal["float32", "bfloat16"]


@dataclass
class Blueprint:
    """A torch module from one array to a tuple of them."""

    module: Any
    example: np.ndarray
    other: np.ndarray | None = None
    """An input of another shape. The axes in which it differs from `example` may vary.

    Without it the network takes a batch of any size, which a CPU runs in parts like `example`.
    """
    notes: dict[str, Any] = field(default_factory=dict)
    """JSON that is saved with the export, so that workers need not import torch to learn it."""


@dataclass
class Network:
    run: Forward
    notes: dict[str, Any]


def load_network(
    identity: Any,
    build: Callable[[], Blueprint],
    runtime: Runtime,
    precision: Precision = "float32",
    exportable: bool = True,
) -> Network:
    """`identity` is JSON that differs whenever `build` would give another network."""
    rounded = partial(_with_rounded_weights, build) if precision == "bfloat16" else build
    if address := runtime.gpu_address:
        key = digest_of([identity, precision])
        load_on_gpu = partial(RemoteNetwork, address, key, rounded, precision)
        if handover(address).on_gpu:
            remote = load_on_gpu()
            return Network(remote, remote.notes)
        # Until the GPU's process is ready, the network runs on the CPU.
        cpu = load_network(identity, build, Runtime(threads=runtime.threads), precision, exportable)
        return Network(handover(address).add(cpu.run, load_on_gpu), cpu.notes)
    if runtime.device != "cpu" or not exportable:
        return _in_torch(rounded, runtime, precision)
    name = digest_of([identity, precision, EXPORT_FORMAT, metadata.version("openvino")])
    record = cache_folder() / "networks" / f"{name}.json"
    if not record.exists() and (fault := _export_once(rounded, record)):
        logging.getLogger("emofeat").warning("A network runs in torch: %s", fault)
        return _in_torch(rounded, runtime, precision)
    exported = read_json(record)
    run = compile_graph(str(record.with_suffix(".xml")), runtime.threads, precision)
    every = _in_batches(run, exported["batch"]) if exported["batch"] else run
    return Network(lambda array, then=list: list(then(every(array))), exported["notes"])


def _with_rounded_weights(build: Callable[[], Blueprint]) -> Blueprint:
    """A machine without bfloat16 computes in float32, but with these same rounded weights.

    Otherwise a model could learn from the values which kind of machine extracted a clip.
    """
    from torch.nn.utils import parametrize

    blueprint = build()
    for layer in list(blueprint.module.modules()):
        if parametrize.is_parametrized(layer, "weight"):  # round what the layer computes with
            parametrize.remove_parametrizations(layer, "weight")
    for weight in blueprint.module.parameters():
        weight.data = weight.data.bfloat16().float()
    return blueprint


def _in_torch(build: Callable[[], Blueprint], runtime: Runtime, precision: Precision) -> Network:
    import torch

    torch.set_num_threads(runtime.threads)
    server = GpuServer(runtime.device)
    loaded = server.load("only", build, precision)
    return Network(lambda array, then=None: server.run(loaded, array, then), loaded.notes)


@cache
def _core() -> Any:
    import openvino

    return openvino.Core()


def has_bfloat16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def read_graph(data: bytes, suffix: str) -> Any:
    """OpenVINO's model of a `.onnx` or `.tflite` file, which brings no other file with it."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, f"network{suffix}")).write_bytes(data)
        return _core().read_model(path)


def compile_graph(
    model: Any, threads: int, precision: Precision = "float32"
) -> Callable[..., list[np.ndarray]]:
    """From an array for each input to one for each output, on the CPU."""
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        # Left alone, OpenVINO picks a lower precision on processors that have one.
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" and has_bfloat16() else "f32",
        # Pinned, every worker process would take the first core.
        "ENABLE_CPU_PINNING": False,
        # Kernels are kept for each input length, and would grow with every clip.
        "CPU_RUNTIME_CACHE_CAPACITY": 400,
    }
    request = _core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda *arrays: list(
        request.infer(list(map(np.ascontiguousarray, arrays)), share_inputs=True).values()
    )


def _in_batches(run: Forward, size: int) -> Forward:
    """Run in batches of one fixed size, so that OpenVINO need not recompile for each shape."""

    def each(rows: np.ndarray) -> list[np.ndarray]:
        if len(rows) == size:
            return run(rows)
        spare = -len(rows) % size
        filled = rows[np.arange(len(rows) + spare) % len(rows)] if spare else rows
        outputs = [run(filled[at : at + size]) for at in range(0, len(rows), size)]
        return [np.concatenate(parts)[: len(rows)] for parts in zip(*outputs, strict=True)]

    return each


def _export_once(build: Callable[[], Blueprint], record: Path) -> str | None:
    """Export unless another worker just has. Gives the cause of a failure.

    A failure may pass, as lack of memory does, so it counts only for the workers that waited.
    """
    failure = record.with_suffix(".failed")
    record.parent.mkdir(parents=True, exist_ok=True)

    def last_failure() -> dict[str, str] | None:
        return read_json(failure) if failure.exists() else None

    before = last_failure()
    with FileLock(record.with_suffix(".lock")):
        if record.exists():
            return None
        if (latest := last_failure()) and latest != before:
            return latest["cause"]
        if cause := _export(build(), record):
            write_json(failure, {"attempt": unique_name(), "cause": cause})
        return cause


def _export(blueprint: Blueprint, record: Path) -> str | None:
    """Convert, check against torch, and save. The record is written last, and marks it whole."""
    import openvino
    import torch

    class Opaque(torch.nn.Module):
        """Hides the layers. torch.export loses track of them if a pass ends at a middle layer."""

        def forward(self, values: torch.Tensor) -> Any:
            return blueprint.module(values)

    example = blueprint.example
    check = example if blueprint.other is None else blueprint.other
    sizes = zip(example.shape, check.shape, strict=True)
    shape = [size if size == other else -1 for size, other in sizes]
    varying = {axis: torch.export.Dim.AUTO for axis, size in enumerate(shape) if size < 0}
    torch.set_num_threads(1)
    with torch.inference_mode():
        expected = [output.numpy() for output in blueprint.module.eval()(torch.from_numpy(check))]
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            given = (torch.from_numpy(example),)
            program = torch.export.export(Opaque(), given, dynamic_shapes=[varying])
            model = openvino.convert_model(program, input=[shape])
        for found, wanted in zip(compile_graph(model, 1, "float32")(check), expected, strict=True):
            if not np.linalg.norm(found - wanted) <= 1e-3 * np.linalg.norm(wanted):
                raise ValueError("its export gives other values")
    except Exception as error:  # a network of the user's choosing may use anything
        return " ".join(str(error).split())[:200] or type(error).__name__
    with staging_folder(record.parent) as staging:
        files = [staging / f"{record.stem}{suffix}" for suffix in (".xml", ".bin")]
        openvino.serialize(model, files[0], files[1])
        for file in files:
            move_into_place(file, record.with_name(file.name))
    batch = len(example) if blueprint.other is None else None
    write_json(record, {"batch": batch, "notes": blueprint.notes})
    return None
