"""RPC servers on this computer's CPU: real devices with real buffers, on any machine."""

import socket
import threading
import time
from dataclasses import replace

import psutil

from layerdeck.base.errors import CancelledError, EngineError
from layerdeck.engine.process.children import free_port
from layerdeck.engine.process.worker import Worker
from layerdeck.hardware.machine import Origin
from layerdeck.plan.compile import rpc_endpoints
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import LOOPBACK

_START_SECONDS = 60


def _await_port(worker: Worker, port: int) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while worker.alive and time.monotonic() < deadline:
        try:
            socket.create_connection((LOOPBACK, port), timeout=1).close()
            return
        except OSError:
            time.sleep(0.02)
    raise EngineError("A loopback RPC server didn't start.") if worker.alive else worker.failure()


class LoopbackServers:
    """They have no authentication, so they listen on loopback only, and end with their owner."""

    def __init__(self) -> None:
        self._workers: list[Worker] = []
        self._lock = threading.Lock()
        self._closed = False

    @property
    def pids(self) -> list[int]:
        return [worker.pid for worker in self._workers]

    def serve(self, count: int, threads: int = 0) -> list[str]:
        """Start servers on free ports, and return their addresses once they answer."""
        threads = threads or psutil.cpu_count(logical=False) or 1
        ports = [free_port() for _ in range(count)]
        with self._lock:
            if self._closed:
                raise CancelledError("Stopped.")
            # Idle threads that spin would take the cores from whichever process works next.
            started = [Worker({"OMP_WAIT_POLICY": "passive"}) for _ in ports]
            self._workers += started
        for worker, port in zip(started, ports, strict=True):
            if "RPC" not in worker.call("engine_info").backends:
                raise EngineError("This engine was built without RPC; run `layerdeck doctor`.")
            worker.send("serve_cpu", f"{LOOPBACK}:{port}", threads)
            _await_port(worker, port)
        return [f"{LOOPBACK}:{port}" for port in ports]

    def start(self, plan: Plan) -> Plan:
        """Serve the plan's loopback devices, and return the plan with their real addresses."""
        machine, needed = plan.machine, rpc_endpoints(plan)
        devices = [
            d for d in machine.devices if d.origin is Origin.LOOPBACK and d.endpoint in needed
        ]
        endpoints = self.serve(len(devices), plan.settings.threads)
        for device, endpoint in zip(devices, endpoints, strict=True):
            machine = machine.with_device(replace(device, endpoint=endpoint))
        return replace(plan, machine=machine)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in self._workers:
            worker.close()
