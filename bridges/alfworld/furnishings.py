"""What generated rooms hold, and how they are described."""

from dataclasses import dataclass

from .game import Grammar


@dataclass(frozen=True)
class RoomType:
    """`furniture` gives each kind's least and greatest count. `things` gives where each can lie, likeliest first."""

    furniture: dict[str, tuple[int, int]]
    things: dict[str, str]
    lamp_stands: str = ""


OPENABLE = {"cabinet", "drawer", "fridge", "microwave", "safe"}
QUALITIES = {
    "cleanable": "apple bowl cloth cup egg fork lettuce mug pan plate potato soapbar sponge spoon tomato",
    "heatable": "apple bread cup egg mug plate potato tomato",
    "coolable": "apple bowl bread cup egg lettuce mug pan plate potato tomato",
}

KITCHEN = RoomType(
    furniture={
        "cabinet": (5, 12),
        "drawer": (3, 8),
        "countertop": (1, 3),
        "diningtable": (0, 1),
        "shelf": (0, 3),
        "stoveburner": (2, 4),
        "fridge": (1, 1),
        "microwave": (1, 1),
        "sinkbasin": (1, 1),
        "garbagecan": (1, 1),
    },
    things={
        "apple": "countertop fridge diningtable garbagecan sinkbasin microwave",
        "bread": "countertop diningtable fridge microwave",
        "egg": "fridge countertop sinkbasin garbagecan diningtable microwave",
        "lettuce": "countertop fridge diningtable sinkbasin",
        "potato": "fridge countertop sinkbasin diningtable garbagecan microwave",
        "tomato": "fridge countertop diningtable sinkbasin microwave",
        "bowl": "cabinet countertop shelf diningtable fridge",
        "cup": "cabinet sinkbasin countertop shelf diningtable microwave",
        "mug": "countertop cabinet shelf diningtable sinkbasin fridge",
        "plate": "cabinet countertop diningtable shelf fridge",
        "pan": "stoveburner countertop cabinet diningtable",
        "fork": "drawer countertop sinkbasin diningtable",
        "spoon": "drawer diningtable countertop sinkbasin",
        "saltshaker": "countertop cabinet shelf drawer diningtable",
    },
)
BATHROOM = RoomType(
    furniture={
        "cabinet": (2, 6),
        "drawer": (0, 6),
        "countertop": (1, 1),
        "shelf": (0, 3),
        "sinkbasin": (1, 2),
        "bathtub": (0, 1),
        "toilet": (1, 1),
        "garbagecan": (1, 1),
    },
    things={
        "candle": "countertop toilet shelf cabinet drawer",
        "cloth": "countertop bathtub cabinet drawer toilet",
        "soapbar": "countertop sinkbasin toilet bathtub garbagecan cabinet",
        "sponge": "bathtub countertop drawer garbagecan cabinet",
        "shampoo": "shelf countertop cabinet toilet garbagecan",
        "toothbrush": "countertop drawer cabinet shelf",
    },
)
BEDROOM = RoomType(
    furniture={
        "bed": (1, 1),
        "desk": (1, 2),
        "drawer": (3, 10),
        "shelf": (1, 8),
        "sidetable": (1, 2),
        "safe": (0, 1),
        "garbagecan": (1, 1),
    },
    things={
        "alarmclock": "sidetable desk shelf",
        "book": "bed desk shelf sidetable drawer",
        "keychain": "drawer desk sidetable shelf safe",
        "laptop": "bed desk sidetable",
        "pencil": "desk drawer shelf sidetable garbagecan",
        "phone": "desk bed drawer sidetable safe",
        "wallet": "drawer shelf desk safe sidetable",
    },
    lamp_stands="desk sidetable",
)
LIVING_ROOM = RoomType(
    furniture={
        "sofa": (1, 2),
        "armchair": (1, 2),
        "coffeetable": (1, 1),
        "sidetable": (1, 3),
        "cabinet": (0, 5),
        "drawer": (2, 8),
        "shelf": (1, 8),
        "garbagecan": (1, 1),
    },
    things={
        "cushion": "sofa armchair",
        "keychain": "drawer sidetable sofa coffeetable armchair",
        "newspaper": "coffeetable sofa armchair garbagecan drawer",
        "remote": "sofa coffeetable armchair sidetable drawer",
        "statue": "shelf sidetable coffeetable",
        "vase": "shelf cabinet coffeetable sidetable",
        "watch": "sidetable drawer coffeetable shelf",
    },
    lamp_stands="sidetable",
)

_CONTENTS = "[{o.name | inreceptacle(o, r)}]"
_RULES = {
    "intro": [{"rhs": "The room holds [{r.name | receptacleatlocation(r, l)}].\n\nYour task is to: #task#"}],
    "view": [
        {"condition": "opened(r)", "rhs": f"Inside it you see {_CONTENTS}."},
        {"condition": "openable(r)", "rhs": "It is closed."},
        {"rhs": f"There you see {_CONTENTS}."},
    ],
    "position": [
        {"condition": "receptacleatlocation(r, l)", "rhs": "You stand at [{r.name | receptacleatlocation(r, l)}]."},
        {"rhs": "You stand in the doorway."},
    ],
    "condition": [
        {"condition": "ishot(o)", "rhs": "is hot"},
        {"condition": "iscool(o)", "rhs": "is cold"},
        {"condition": "isclean(o)", "rhs": "is clean"},
        {"rhs": "looks ordinary"},
    ],
    "list_empty": [{"rhs": "nothing"}],
    "list_separator": [{"rhs": ", "}],
    "list_last_separator": [{"rhs": ", and "}],
}
_ACTIONS = {
    "gotolocation": ("go to {r}", "You walk to {r}. #view#"),
    "openobject": ("open {r}", "You open {r}. #view#"),
    "closeobject": ("close {r}", "You close {r}."),
    "pickupobject": ("take {o} from {r}", "You now hold {o}."),
    "putobject": ("move {o} to {r}", "You leave {o} at {r}."),
    "cleanobject": ("clean {o} with {r}", "You rinse {o}."),
    "heatobject": ("heat {o} with {r}", "You warm up {o}."),
    "coolobject": ("cool {o} with {r}", "You chill {o}."),
    "toggleobject": ("use {o}", "You switch on {o}."),
    "examinereceptacle": ("examine {r}", "You look at {r}. #view#"),
    "examineobject": ("examine {o}", "{o} #condition#."),
    "look": ("look", "#position#"),
    "inventory": ("inventory", "You hold [{o.name | holds(a, o)}]."),
}


def grammar_for(goal: str) -> Grammar:
    return Grammar(
        _RULES | {"task": [{"rhs": goal}]},
        {action: command for action, (command, _) in _ACTIONS.items()},
        {action: feedback for action, (_, feedback) in _ACTIONS.items()},
    )
