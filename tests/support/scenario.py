"""A chain of steps that build on each other is one test. Its steps are chapters: functions that take fixtures."""

import inspect
import time

import pytest


class Scenario:
    """Chapters run in the order in which they are written. One that has two decorators is part of two scenarios."""

    def __init__(self):
        self._chapters = []

    def chapter(self, function):
        return self.chapters({})(function)

    def chapters(self, *cases):
        """One chapter for each case, which gives the arguments that are not fixtures."""

        def add(function):
            self._chapters += [(function, case) for case in cases]
            return function

        return add

    def run(self, request):
        """Ends at the first chapter that fails, and names it."""
        assert self._chapters, "the scenario has no chapter"
        for number, (function, case) in enumerate(self._chapters, 1):
            name, began = f"{function.__name__}{list(case.values()) or ''}", time.monotonic()
            try:
                _run_chapter(request, function, case)
            # A time limit raises no Exception.
            except BaseException as error:
                error.add_note(f"In chapter {number} of {len(self._chapters)}: {name}")
                raise
            print(f"{time.monotonic() - began:5.0f} s  {name}")


def _run_chapter(request, function, case):
    """A fixture is set up when a chapter first names it, and then lasts. Two are each chapter's own."""
    with pytest.MonkeyPatch.context() as patch:
        given = {"monkeypatch": patch} | case
        names = inspect.signature(function).parameters
        if "tmp_path" in names:
            given["tmp_path"] = request.getfixturevalue("tmp_path_factory").mktemp("chapter")
        function(**{name: given[name] if name in given else request.getfixturevalue(name) for name in names})
