"""From a seed to faults: what strikes, where and when. A fault's number does not depend on how many are asked for."""

import random
from dataclasses import dataclass
from itertools import count as counting

VMS = ("sandbox", "gcp", "aws")
PLACES = (*VMS, "host")
STEPS = ("ready", "mtu", "prepare", "driver", "cuda", "cudnn", "verify")
HOST_STEPS = ("ready", "prepare", "cuda", "cudnn", "verify")
CLIENTS = ("curl", "apt", "uv", "conda")
_EPISODES_A_MACHINE = 12
_DOWN_FIRST, _EDIT_UNDONE = 0.12, 0.25

# Each kind's variants, which successive rounds take in turn.
KINDS = {
    "cut connection": ("one session", "every session", "runner's front"),
    "killed step": ("script", "worker", "script and worker"),
    "killed provider": ("in a step", "at any moment", "cloud's, creating"),
    "killed up": ("gpurig", "engine", "all", "gpurig, at any moment", "engine, at any moment", "all, at any moment"),
    "killed up, creating": ("gpurig", "engine", "all"),
    "power cut": ("in a step",),
    "apt lock": ("lib/dpkg/lock-frontend", "lib/dpkg/lock", "lib/apt/lists/lock", "cache/apt/archives/lock"),
    "truncated download": (*CLIENTS, "curl, once", "apt, once"),
    "corrupt download": CLIENTS,
    "stalled download": (*CLIENTS, "curl, once", "conda, once"),
    "full disk": ("records, before", "records, in a step", "install folder"),
    "changed host key": ("between runs", "in a step", "in a step, cut"),
    "stale agent socket": ("no listener", "no file"),
    "huge output": ("log", "one line", "many lines", "then a failure"),
    "invalid output": ("bytes", "at login", "then a failure", "result"),
    "second up": ("in a step",),
    "removed host": ("in a step",),
}
_NOT_ON_HOSTS = ("killed up, creating", "apt lock")
# With real steps: a fault in `system_packages`, then one in `cuda`, on each machine.
_REAL = (
    ("power cut", "in a step"),
    ("killed step", "script and worker"),
    ("killed step", "worker"),
    ("cut connection", "every session"),
    ("killed up", "all"),
)
_REAL_STEPS = ("system_packages", "cuda") * 2
# With real steps too, after those. `up` must finish in each.
MODULE_KINDS = {
    "damaged module": ("deployer's", "data disk's", "data disk's and deployer's", "another kernel's"),
    "killed copy": ("send, all", "send, copier", "fetch, all", "fetch, copier"),
    "moved kernel": ("new disk", "same disk"),
    "undone driver": ("before its module",),
}
_OF_MODULES = [(kind, variant) for kind, variants in MODULE_KINDS.items() for variant in variants]
REAL_ROUND = len(_REAL_STEPS) + len(_OF_MODULES)


@dataclass(frozen=True)
class Fault:
    number: int
    kind: str
    variant: str
    place: str
    step: str
    # From 0 to 1: how far into the step, or into the run.
    moment: float
    # What the user does next, if `up` failed: `up` again, `undo` the edit first, or `down` first.
    then: str = "up"
    real: bool = False

    def __str__(self):
        return f"#{self.number} {self.kind} ({self.variant}) on {self.place}, {self.step} at {self.moment:.2f}"


def is_survived(kind, variant):
    """Whether the `up` that it strikes must finish all the same."""
    if kind in ("huge output", "invalid output"):
        return variant not in ("then a failure", "result")
    return kind in ("cut connection", "apt lock", "stale agent socket", "second up") or variant.endswith(", once")


def _places_for(kind, variant):
    if variant.startswith("cloud's"):
        return ("gcp", "aws")
    return VMS if kind in _NOT_ON_HOSTS or variant.startswith("apt") else PLACES


def _in_turn(choices, turn, seed):
    return random.Random(seed).sample(choices, len(choices))[turn % len(choices)]


def _round(seed, turn):
    """One fault of each kind, in episodes. One that `up` must survive strikes the `up` that recovers from another."""
    chance = random.Random(f"{seed} {turn}")
    drawn = [(kind, _in_turn(KINDS[kind], turn, f"{seed} {kind}")) for kind in chance.sample(list(KINDS), len(KINDS))]
    numbers = dict(zip(drawn, counting(turn * len(KINDS) + 1)))

    def draw(kind, variant, beside=None):
        place = beside.place if beside else _in_turn(_places_for(kind, variant), turn, f"{seed} {kind} place")
        steps = [step for step in (HOST_STEPS if place == "host" else STEPS) if not beside or step != beside.step]
        # A new key is noticed by the next step, and only the last step's result is read.
        step = "verify" if variant == "result" else chance.choice(steps[:-1] if kind == "changed host key" else steps)
        luck = chance.random()
        then = "down" if luck < _DOWN_FIRST * (3 if "creating" in kind + variant else 1) else "up"
        then = "undo" if luck > 1 - _EDIT_UNDONE else then
        return Fault(numbers[kind, variant], kind, variant, place, step, round(chance.random(), 2), then)

    episodes = [[draw(*one)] for one in drawn if not is_survived(*one)]
    for one in (one for one in drawn if is_survived(*one)):
        free = [e for e in episodes if len(e) == 1 and e[0].then != "down" and e[0].place in _places_for(*one)]
        if free := [episode for episode in free if not is_survived(episode[0].kind, episode[0].variant)]:
            episode = chance.choice(free)
            episode.append(draw(*one, beside=episode[0]))
        else:
            episodes.append([draw(*one)])
    return episodes


def episodes(seed, count):
    every = (episode for turn in range(-(-count // len(KINDS))) for episode in _round(seed, turn))
    return [kept for episode in every if (kept := [fault for fault in episode if fault.number <= count])]


def real_episodes(seed, count):
    def draw(index):
        turn, place = divmod(index, REAL_ROUND)
        if place < len(_REAL_STEPS):
            (kind, variant), step = _in_turn(_REAL, turn * len(_REAL_STEPS) + place, seed), _REAL_STEPS[place]
        else:
            (kind, variant), step = _OF_MODULES[place - len(_REAL_STEPS)], "driver"
        moment = round(random.Random(f"{seed} real {index}").random(), 2)
        return Fault(index + 1, kind, variant, "sandbox", step, moment, real=True)

    return [[draw(index)] for index in range(count)]


def chains(all_episodes):
    """The episodes that share a machine, longest chain first."""
    found = []
    for place in PLACES:
        here = [episode for episode in all_episodes if episode[0].place == place]
        size = 2 if here and here[0][0].real else _EPISODES_A_MACHINE
        found += [here[start : start + size] for start in range(0, len(here), size)]
    return sorted(found, key=len, reverse=True)
