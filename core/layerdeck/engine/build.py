"""A Build: one llama.cpp, which sizes plans and runs them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from layerdeck.engine import PINNED_VERSION
from layerdeck.engine.detect import engine_info, machine_of, nvidia_devices
from layerdeck.engine.dry_run import DryRunner
from layerdeck.engine.messages import DryRunReport, FoundDevice
from layerdeck.engine.process.programs import list_devices
from layerdeck.engine.runners.base import Runner, ignore
from layerdeck.engine.runners.embedded import EmbeddedRunner
from layerdeck.engine.runners.server import ServerRunner
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.hardware.machine import Machine
from layerdeck.plan.plan import Plan


@dataclass(frozen=True)
class Build:
    """The built-in engine, or somebody's llama-server. `builds.find` makes one from a path."""

    version: str
    dialect: Dialect  # the flags that it takes

    @property
    def path(self) -> str:
        """Of its llama-server; empty for the built-in engine."""
        return self.dialect.path

    @property
    def is_built_in(self) -> bool:
        return not self.path

    @property
    def title(self) -> str:
        return self.path or "the built-in engine"

    @property
    def reserves_all_logits(self) -> bool:
        """Older servers size the compute buffer for a whole micro-batch of logits.

        --help doesn't say so. Taking every build before --load-mode for one errs on the safe side.
        """
        return not self.dialect.has("--load-mode")

    def devices(self, env: Mapping[str, str] | None = None) -> list[FoundDevice]:
        """Those that it can drive, with the memory that is free now. This starts a process."""
        return list(engine_info().devices) if self.is_built_in else list_devices(self.dialect, env)

    def runnable_machine(self, env: Mapping[str, str] | None = None) -> Machine:
        """This computer, with only the devices that this build can drive."""
        return machine_of(self.devices(env))

    def detect_machine(self, env: Mapping[str, str] | None = None) -> Machine:
        """This computer. An engine built for the CPU alone can still plan for NVIDIA cards."""
        found = self.devices(env)
        if self.is_built_in and not found:
            found = nvidia_devices()
        return machine_of(found)

    def dry_run(self, dry_runner: DryRunner, plan: Plan, as_fitter: bool = False) -> DryRunReport:
        """What this build would allocate. The built-in engine works that out, by its rules."""
        return dry_runner.run(plan, as_fitter or self.reserves_all_logits)

    def runner(
        self, plan: Plan, on_log: Callable[[str], None] = ignore, agreed: Collection[Group] = ()
    ) -> Runner:
        """`agreed` holds the risky flags that the user typed or agreed to."""
        if self.is_built_in:
            return EmbeddedRunner(plan, on_log)
        return ServerRunner(plan, self.dialect, on_log, agreed)


BUILT_IN = Build(f"llama-cpp-python {PINNED_VERSION}", CURRENT)
