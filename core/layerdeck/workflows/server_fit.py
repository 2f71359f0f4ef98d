"""Commands that rely on llama-server's own --fit. A plan leaves nothing to the server.

Mirrors fit.cpp: common_params_fit_impl
"""

from collections.abc import Sequence
from dataclasses import replace

from layerdeck.base.units import MIB
from layerdeck.fit.context import at_longest_context
from layerdeck.formats.llamacpp.parse import Flags, ServerFit
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Certainty, Estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan

# The server's defaults.
_LEAST_CONTEXT = 4096
_MARGIN_MIB = 1024


def _together(layers: Sequence[Flags]) -> ServerFit:
    fit = ServerFit()
    for later in (layer.fit for layer in layers):
        fit = ServerFit(
            fit.on if later.on is None else later.on,
            later.least_context or fit.least_context,
            later.margins_mib or fit.margins_mib,
            later.by_default or fit.by_default,
        )
    return fit


def places_by_hand(layer: Flags) -> bool:
    """The server moves nothing once one of these is given."""
    layers_given = layer.placement.get("n_gpu_layers", -1) >= 0
    return layers_given or bool(layer.overrides or layer.placement.get("tensor_split"))


def _with_margins(plan: Plan, margins_mib: tuple[int, ...]) -> Plan:
    machine = plan.machine
    for position, device in enumerate(plan.listed):
        if len(margins_mib) == 1:
            margin = margins_mib[0]
        else:
            margin = margins_mib[position] if position < len(margins_mib) else _MARGIN_MIB
        machine = machine.with_device(replace(device, headroom=min(margin * MIB, device.capacity)))
    return replace(plan, machine=machine)


def _with_servers_context(plan: Plan, least: int) -> Plan:
    """The server shortens the context until the devices hold it, and only then moves weights."""
    streams = 1 if plan.settings.unified else plan.settings.slots
    most = plan.model.trained_context * streams
    shortest = change_settings(plan, context=min(least * streams, most))
    watched = plan.devices or (CPU,)
    with Sizer() as sizer:

        def attempt(candidate: Plan) -> Estimate | None:
            estimate = sizer.estimate(candidate)
            overflows = any(estimate.usage[name].overflows for name in watched)
            return estimate if estimate.certainty is Certainty.CONFIRMED and not overflows else None

        longest = at_longest_context(plan, most, attempt) if attempt(shortest) else None
    context = max(shortest.context, longest.plan.context if longest else 0)
    return change_settings(plan, context=context)


def follow_server_fit(
    plan: Plan, layers: Sequence[Flags], keep_headroom: bool, remarks: list[str]
) -> Plan:
    """Give the plan the margin and the context that the command asks --fit for.

    Our Fit, which keeps both, then does the rest of the server's work.
    """
    fit = _together(layers)
    asked = bool(fit.on or fit.least_context or fit.margins_mib)
    if fit.on is False or plan.split_mode == "tensor":
        if asked:
            why = "it is off" if fit.on is False else "a tensor split has none"
            remarks.append(f"Left out the options of the server's --fit, since {why}.")
        return plan
    leaves_placement = bool(plan.devices) and not any(map(places_by_hand, layers))
    if not asked and not (fit.by_default and leaves_placement):
        return plan
    said = ["The command relies on the server's own --fit; a plan is fitted only when you use Fit."]
    if not leaves_placement:
        said = ["The command asks for the server's own --fit, which keeps a given placement."]
    if fit.margins_mib and not keep_headroom:
        plan = _with_margins(plan, fit.margins_mib)
        said.append(f"Its margin of {','.join(map(str, fit.margins_mib))} MiB is the headroom.")
    # Even -c 0, which means the trained length, keeps the server from shortening the context.
    context_given = any("context" in layer.settings for layer in layers) or plan.settings.context
    if asked and not context_given:
        least = fit.least_context or _LEAST_CONTEXT
        plan = _with_servers_context(plan, least)
        said.append(f"Its least context is {least}, and here it gets {plan.context}.")
    elif fit.least_context:
        said.append(f"--fit-ctx {fit.least_context} does nothing, since the context is given.")
    elif not context_given:
        said.append(f"The server may shorten the context to {_LEAST_CONTEXT}; the plan doesn't.")
    remarks.append(" ".join(said))
    return plan
