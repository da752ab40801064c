"""What a check found."""

from dataclasses import asdict, dataclass
from typing import Any

from onward.statuses import RunStatus

_RESULT_WIDTH = 48


@dataclass(frozen=True)
class Case:
    """One run of a check. `step` is empty where nothing was forced; `result` is JSON, with secrets masked."""

    step: str
    fault: str
    status: RunStatus
    result: str | None
    gaps: list[str]
    blocked: list[str]
    blockers: list[str]
    problems: list[str]


@dataclass(frozen=True)
class Matrix:
    """A flow's cases. `stubbed` names the handlers that were stood in for, and so were not checked."""

    flow: str
    cases: list[Case]
    stubbed: list[str]

    @property
    def problems(self) -> list[str]:
        """Each distinct problem, with the first case that shows it."""
        first: dict[str, str] = {}
        for case in self.cases:
            for problem in case.problems:
                first.setdefault(problem, f"when {case.step} {case.fault}" if case.step else "with no fault")
        return [f"{when}: {problem}" for problem, when in first.items()]

    @property
    def ok(self) -> bool:
        """Whether no case shows a problem. A run that fails as its flow declares is not one."""
        return not self.problems

    def case(self, step: str, fault: str = "fails") -> Case:
        """One row. Raises `KeyError` if there is no such row."""
        return {(case.step, case.fault): case for case in self.cases}[step, fault]

    def as_json(self) -> dict[str, Any]:
        """Everything, as plain data."""
        return {**asdict(self), "ok": self.ok, "problems": self.problems}

    def __str__(self) -> str:
        rows = [("step", "fault", "status", "gaps", "blocked", "result"), *map(_cells, self.cases)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if self.stubbed:
            lines.append(f"not called: {', '.join(self.stubbed)}")
        return "\n".join([*lines, *(f"PROBLEM {problem}" for problem in self.problems)])


def _cells(case: Case) -> tuple[str, ...]:
    result = case.result or ""
    result = result if len(result) <= _RESULT_WIDTH else f"{result[: _RESULT_WIDTH - 3]}..."
    cells = (case.step, case.fault, case.status, ", ".join(case.gaps), ", ".join(case.blocked), result)
    return tuple(cell or "-" for cell in cells)
