"""The tables of docs/evidence.md, from whatever samples there are."""

from collections.abc import Iterator, Sequence
from statistics import median

from .samples import LINKS, TOOLS, Sample

LEAST_RUNS = 3
_PEERS = TOOLS[1:]
_INSTALLS = {
    "gpurig, the first machine ever": ("install", "gpurig"),
    "gpurig, a second machine": ("second", "gpurig"),
    "gpurig, a new VM on the same data disk": ("disk", "gpurig"),
    "gpurig, from a baked image": ("baked", "gpurig"),
    "pyinfra": ("install", "pyinfra"),
    "Ansible": ("install", "ansible"),
    "Ansible, tuned": ("install", "tuned-ansible"),
}
_NOOP = "`pulumi up` with nothing to do"


class Report:
    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples
        self.has_missed = False

    def _of(self, measure: str, tool: str = "gpurig", link: str = "") -> list[Sample]:
        return [sample for sample in self._samples if sample.job[:3] == (measure, tool, link)]

    def _values(self, name: str, measure: str, tool: str = "gpurig", link: str = "") -> list[float]:
        return [value for sample in self._of(measure, tool, link) for value in sample.values[name]]

    def _seconds(self, measure: str, link: str, tool: str = "gpurig") -> list[float]:
        return self._values("seconds", measure, tool, link)

    def _judged(self, figure: float, target: float | None, *series: list[float], shown: str = "{:.2f}") -> str:
        missed, runs = target is not None and figure > target, min(map(len, series))
        self.has_missed |= missed
        few = f" (from {runs} of {LEAST_RUNS} runs)" if runs < LEAST_RUNS else ""
        return shown.format(figure) + few + (", **above the target**" if missed else "")

    def _ratio(self, target: float | None, ours: list[float], *others: list[float]) -> str:
        """Against the fastest of the others."""
        if not (ours and all(others)):
            return "not measured"
        return self._judged(median(ours) / min(map(median, others)), target, ours, *others)

    def _targets(self) -> Iterator[tuple[str, ...]]:
        def by_link(title: str, target: float, measure: str, *others: tuple[str, str]) -> tuple[str, ...]:
            cells = (
                self._ratio(
                    target if link == "shaped" else None,
                    self._seconds(measure, link),
                    *(self._seconds(other, link, tool) for other, tool in others),
                )
                for link in LINKS
            )
            return title, f"At most {target}", *cells

        yield "Measure", "Target", "Measured", "Unlimited link"
        peers, first = (("install", "pyinfra"), ("install", "ansible")), ("install", "gpurig")
        yield by_link("The first machine, divided by the faster of pyinfra and Ansible", 0.6, "install", *peers)
        yield by_link("The first machine, divided by the tuned Ansible", 1, "install", ("install", "tuned-ansible"))
        yield by_link("A second machine, divided by the faster of pyinfra and Ansible", 0.25, "second", *peers)
        yield by_link("A new VM on the same data disk, divided by the same", 0.15, "disk", *peers)
        builds = self._values("builds", "nodes")
        self.has_missed |= max(builds, default=0) > 1
        yield "Module builds on three new nodes", "1", f"{max(builds):.0f}" if builds else "not measured", ""
        yield by_link("The time from a baked image divided by that of the first install", 0.15, "baked", first)
        runner = self._values("runner", "step")
        cell = self._judged(median(runner), 0.3, runner, shown="{:.2f} s") if runner else "not measured"
        yield "The runner's overhead per step", "At most 0.3 s", cell, ""
        cell = self._ratio(1.2, self._values("with", "noop"), self._values("without", "noop"))
        if connections := self._values("connections", "noop"):
            self.has_missed |= any(connections)
            count = round(sum(connections))
            cell += f", with {count or 'no'} connection{'s' * (count > 1)}"
        yield f"A {_NOOP}, divided by the same without steps", "At most 1.2, with no SSH connection", cell, ""
        peaks = [peak for sample in self._of("memory") for series in sample.values.values() for peak in series]
        cell = self._judged(max(peaks), 250, peaks, shown="{:.0f} MB") if peaks else "not measured"
        yield "The Pulumi program's peak memory for one machine", "At most 250 MB", cell, ""

    def _installs(self) -> Iterator[tuple[str, ...]]:
        runs = max(len(self._of(measure, tool, link)) for measure, tool in _INSTALLS.values() for link in LINKS)
        head = f"Time to a verified machine, {runs} run{'s' * (runs != 1)} each"
        yield head, "At 200 Mbit/s", "Unlimited link", "Downloads at 200 Mbit/s", "CPU time at 200 Mbit/s"
        for title, (measure, tool) in _INSTALLS.items():
            megabytes, cpu = (self._values(name, measure, tool, "shaped") for name in ("megabytes", "cpu"))
            costs = (f"{median(megabytes):.0f} MB", f"{median(cpu):.0f} s") if cpu else ("", "")
            yield title, *(_spread(self._seconds(measure, link, tool), 1, runs) for link in LINKS), *costs

    def _overheads(self) -> Iterator[tuple[str, ...]]:
        yield "Overhead", "Measured", "Samples"
        rows = {
            "An empty step, the runner alone": self._values("runner", "step"),
            "An empty step, with the engine, the provider and SSH": self._values("whole", "step"),
            _NOOP: self._values("with", "noop"),
            f"{_NOOP}, on a stack without steps": self._values("without", "noop"),
        }
        for title, seconds in rows.items():
            yield title, _spread(seconds, 2, len(seconds)), str(len(seconds))
        for sample in self._of("memory"):
            peaks = ", ".join(f"{median(series):.0f} MB for `{name}`" for name, series in sample.values.items())
            yield "The program's peak memory", peaks, f"{min(map(len, sample.values.values()))} each"

    def _profile(self) -> Iterator[tuple[str, ...]]:
        yield "Step, at 200 Mbit/s", "First machine", "Second machine", "Same data disk"
        series = [self._of(measure, link="shaped") for measure in ("install", "second", "disk")]
        for name in sorted(series[0][0].steps, key=series[0][0].steps.__getitem__) if series[0] else ():
            spans = ([one.steps[name] for one in samples] for samples in series)
            ends = (map(median, zip(*some, strict=True)) for some in spans)
            yield f"`{name}`", *(" to ".join(f"{end:.0f} s" for end in both) for both in ends)

    def _differences(self) -> Iterator[str]:
        last = {sample.job.tool: sample for sample in self._samples if sample.job.measure == "install"}
        for peer in (peer for peer in _PEERS if {peer, "gpurig"} <= last.keys()):
            for kind, title in (("packages", "packages"), ("passed", "passed checks")):
                ours, theirs = (set(getattr(last[tool], kind)) for tool in ("gpurig", peer))
                sides = (("also has", theirs - ours), ("lacks", ours - theirs))
                told = "".join(f"; it {verb} {', '.join(sorted(names))}" for verb, names in sides if names)
                yield f"- {peer} shares {len(ours & theirs)} {title} with gpurig{told}."

    def text(self) -> str:
        tables = (self._targets(), self._installs(), self._profile(), self._overheads())
        return "\n\n".join([*map(_table, tables), "\n".join(self._differences())]).strip()


def _spread(values: list[float], digits: int, runs: int) -> str:
    """Gives the number of samples only if it is not `runs`, which the table states."""
    if not values:
        return "not measured"
    middle, least, most = (f"{figure:.{digits}f}" for figure in (median(values), min(values), max(values)))
    count = f", n={len(values)}" if len(values) != runs else ""
    return f"{middle} s ({least} to {most}{count})"


def _table(rows: Iterator[tuple[str, ...]]) -> str:
    head, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([head, "|---" * (head.count("|") - 1) + "|", *body])
