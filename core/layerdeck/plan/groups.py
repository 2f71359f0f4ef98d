"""Selections of tensors, and the groups that a lane shows as cards."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from layerdeck.base.units import format_ranges, plural
from layerdeck.model.model import Model, Tensor
from layerdeck.model.roles import EXPERT_ROLES, Anchor, Role
from layerdeck.plan.placement import place
from layerdeck.plan.plan import Plan


@dataclass(frozen=True)
class Selection:
    """What one drag carries."""

    tensors: frozenset[int] = frozenset()
    slots: frozenset[int] = frozenset()  # homes, with their KV cache; the last slot is the output

    def __bool__(self) -> bool:
        return bool(self.tensors or self.slots)

    def __or__(self, other: "Selection") -> "Selection":
        return Selection(self.tensors | other.tensors, self.slots | other.slots)

    def __sub__(self, other: "Selection") -> "Selection":
        return Selection(self.tensors - other.tensors, self.slots - other.slots)

    def __le__(self, other: "Selection") -> bool:
        return self.tensors <= other.tensors and self.slots <= other.slots

    def whole_slots(self, model: Model) -> frozenset[int]:
        """The slots that are selected themselves, or through all of their tensors."""
        output = [t for t in model.tensors if t.anchor is Anchor.OUTPUT]
        # A tied model's output has only its norm, which a user may well mean by itself.
        members = [*model.layers, () if model.tied_embedding else output]
        return self.slots | {
            slot
            for slot, tensors in enumerate(members)
            if tensors and all(tensor.index in self.tensors for tensor in tensors)
        }


def of_tensors(tensors: Iterable[Tensor]) -> Selection:
    return Selection(frozenset(tensor.index for tensor in tensors))


def select(model: Model, layers: Iterable[int], roles: Collection[Role] | None = None) -> Selection:
    """A range of layers times some roles; without roles, the whole layers."""
    slots = frozenset(layers)
    tensors = (t for n in slots for t in model.layers[n] if roles is None or t.role in roles)
    return Selection(of_tensors(tensors).tensors, slots if roles is None else frozenset())


def select_role(model: Model, role: Role) -> Selection:
    """Everything of one role. The output comes with its slot."""
    selection = of_tensors(tensor for tensor in model.tensors if tensor.role is role)
    slots = frozenset({model.layer_count} if role is Role.OUTPUT else ())
    return Selection(selection.tensors, slots)


def _role_names(model: Model, tensors: Collection[Tensor]) -> list[str]:
    roles = {tensor.role for tensor in tensors}
    experts = {tensor.role for tensor in model.tensors if tensor.is_expert}
    if experts and experts <= roles:
        return ["Experts", *(r.value for r in Role if r in roles and r not in EXPERT_ROLES)]
    return [role.value for role in Role if role in roles]


def _numbered(noun: str, layers: Iterable[int]) -> str:
    return f"{noun} {format_ranges(layers)}".strip()


def _layers_title(layers: Collection[int]) -> str:
    return _numbered("Layer" if len(layers) == 1 else "Layers", layers)


def describe(model: Model, selection: Selection) -> str:
    """A few words for a selection: 'Experts 0-77', 'Layers 4-9', 'blk.3.attn_q.weight'."""
    whole = {slot for slot in selection.whole_slots(model) if slot < model.layer_count}
    rest = [t for t in map(model.tensors.__getitem__, selection.tensors) if t.layer not in whole]
    parts = [_layers_title(whole)] if whole else []
    if len(rest) == 1 and rest[0].layer is not None:
        parts.append(rest[0].name)
    elif rest:
        names = _role_names(model, rest)
        noun = " + ".join(names) if len(names) <= 2 else plural(len(rest), "tensor")
        parts.append(_numbered(noun, (t.layer for t in rest if t.layer is not None)))
    return ", ".join(parts) or ("Output" if selection else "nothing")


@dataclass(frozen=True)
class Group:
    """One card of a lane."""

    title: str
    selection: Selection
    nbytes: int
    pinned: bool = False
    is_home: bool = False


def lane_groups(plan: Plan) -> dict[str, list[Group]]:
    """For each device, its layers first, then what it holds of each role."""
    model, placement = plan.model, place(plan)
    held: dict[str, dict[Role, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
    at_home: dict[str, list[Tensor]] = defaultdict(list)
    for tensor, device in zip(model.tensors, placement.devices, strict=True):
        if device is not None:
            held[device][tensor.role].append(tensor)
            if tensor.layer is not None and plan.homes[tensor.layer] == device:
                at_home[device].append(tensor)

    def card(title: str, tensors: list[Tensor], slots: Iterable[int] = ()) -> Group:
        selection = Selection(of_tensors(tensors).tensors, frozenset(slots))
        pinned = any(tensor.name in plan.pinned for tensor in tensors)
        return Group(title, selection, sum(tensor.nbytes for tensor in tensors), pinned)

    lanes: dict[str, list[Group]] = {}
    expert_roles = len({tensor.role for tensor in model.tensors if tensor.is_expert})
    for name in (device.name for device in plan.machine.all):
        cards = lanes[name] = []
        if layers := [n for n, home in enumerate(plan.homes[:-1]) if home == name]:
            home = card(_layers_title(layers), at_home[name], layers)
            cards.append(Group(home.title, home.selection, home.nbytes, is_home=True))
        roles = held[name]
        experts = [roles[role] for role in EXPERT_ROLES if roles[role]]
        whole = set.intersection(*({t.layer for t in part} for part in experts or [[]]))
        whole = whole if len(experts) == expert_roles else set()
        parts = [[t for part in experts for t in part if t.layer in whole]]
        parts += [[t for t in part if t.layer not in whole] for part in experts]
        parts += [roles[r] for r in Role if r not in (*EXPERT_ROLES, Role.OUTPUT) and roles[r]]
        for tensors in filter(None, parts):
            noun = " + ".join(_role_names(model, tensors))
            layers = [tensor.layer for tensor in tensors if tensor.layer is not None]
            cards.append(card(_numbered(noun, layers), tensors))
        tied = model.tied_embedding if placement.output == name else None
        if roles[Role.OUTPUT] or tied:
            slots = [model.layer_count] if placement.output == name else []
            output = card("Output (tied)" if tied else "Output", roles[Role.OUTPUT], slots)
            size = output.nbytes + (tied.nbytes if tied else 0)
            cards.append(Group(output.title, output.selection, size, output.pinned))
    return lanes
