"""Sampling CPU, memory and GPU use over a job's whole process tree."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from harness.base.errors import BlockedError
from harness.records.rows import Resources

INTERVAL = 0.1
SCOPE = (
    "the command and all its descendants; memory is the sum of their resident sets, "
    f"sampled every {INTERVAL} s; CPU seconds are the kernel's count"
)
GPU_SCOPE = "all NVIDIA devices of the machine, whoever uses them, through NVML"


class Gpus:
    def __init__(self) -> None:
        try:
            import pynvml
        except ImportError as error:
            raise BlockedError(
                "GPU sampling needs the `gpu` extra of pinned-harness", code="missing-extra"
            ) from error
        self._nvml = pynvml
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
        self._devices = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(count)]

    def sample(self) -> dict[str, float]:
        nvml, values = self._nvml, {}
        if self._devices:
            with suppress(nvml.NVMLError):
                used = (nvml.nvmlDeviceGetMemoryInfo(device).used for device in self._devices)
                values["gpu_memory_bytes"] = float(sum(used))
            with suppress(nvml.NVMLError):  # a partitioned device gives no such figure
                busy = (nvml.nvmlDeviceGetUtilizationRates(d).gpu for d in self._devices)
                values["gpu_percent"] = float(max(busy))
        return values


class Sampler:
    def __init__(self, supervisor: int, note: Callable[[str, float], None], *, gpu: bool) -> None:
        self._supervisor = psutil.Process(supervisor)
        self._gpus: Gpus | None = None
        self._gpu_scope: str | None = None
        if gpu:
            try:
                self._gpus, self._gpu_scope = Gpus(), GPU_SCOPE
            except Exception as error:  # NVML's own error class exists only if the import worked
                self._gpu_scope = f"not measured: {error}"
        self._samples = 0
        self._peaks: dict[str, float] = {}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample_until_done, args=(note,), daemon=True)
        self._thread.start()

    def finish(self, cpu_seconds: float | None) -> Resources:
        self._done.set()
        self._thread.join()
        memory, gpu_memory = map(self._peaks.get, ("memory_bytes", "gpu_memory_bytes"))
        return Resources(
            scope=SCOPE,
            samples=self._samples,
            cpu_seconds=None if cpu_seconds is None else round(cpu_seconds, 6),
            peak_memory_bytes=None if memory is None else int(memory),
            gpu_scope=self._gpu_scope,
            peak_gpu_memory_bytes=None if gpu_memory is None else int(gpu_memory),
            peak_gpu_percent=self._peaks.get("gpu_percent"),
        )

    def _sample_until_done(self, note: Callable[[str, float], None]) -> None:
        before, then = 0.0, time.monotonic()
        while not self._done.wait(INTERVAL if self._samples else INTERVAL / 4):
            memory, cpu = self._tree()
            if not memory:
                continue
            now = time.monotonic()
            percent = round(100 * max(cpu - before, 0) / (now - then), 1)
            values = {"memory_bytes": memory, "cpu_percent": percent}
            if self._gpus:
                values |= self._gpus.sample()
            before, then = cpu, now
            self._samples += 1
            for name, value in values.items():
                self._peaks[name] = max(value, self._peaks.get(name, 0))
                note(name, value)

    def _tree(self) -> tuple[float, float]:
        memory = cpu = 0.0
        with suppress(psutil.Error):
            for process in self._supervisor.children(recursive=True):
                with suppress(psutil.Error), process.oneshot():
                    memory += process.memory_info().rss
                    cpu += sum(process.cpu_times()[:4])
        return memory, cpu
