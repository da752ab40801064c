"""A sales report in five steps, with faults that each run can switch on.

onward -A workers.app:app submit report '{"faults": ["slow_clean", "invalid_report"]}'
"""

import time
from enum import StrEnum

from pydantic import BaseModel, Field, ValidationError

from onward import FinalError, Outcome, Retry, TransientError, context, maybe, needs
from workers import sales
from workers.app import app
from workers.files import SAMPLE, folder
from workers.sales import Figures, Page, Row, Sale

TITLE = "Sales by region"
SLOW_SECONDS = 2.0


class Fault(StrEnum):
    """What can be made to go wrong. A `source` that does not exist fails the run."""

    FLAKY_SOURCE = "flaky_source"  # step 1 fails once
    SLOW_CLEAN = "slow_clean"  # step 2 takes longer than its timeout
    INVALID_REPORT = "invalid_report"  # step 4 raises a validation error


class Request(BaseModel):
    """`source` names a CSV file in the examples' `inbox` folder. Without it, the shipped sample is read."""

    source: str | None = Field(default=None, pattern=r"^\w[\w.-]*$")
    faults: list[Fault] = []


class Document(BaseModel):
    """A report's text, and the file that it was stored in."""

    text: str
    path: str


class Verdict(BaseModel):
    """The report, if there is one, and what is wrong with it."""

    document: Document | None
    trusted: bool
    remarks: list[str]


def clean_thoroughly(rows: list[Row], request: Request) -> list[Sale]:
    """Mend what can be mended, and drop the rest."""
    if Fault.SLOW_CLEAN in request.faults:
        for _ in range(100):
            time.sleep(SLOW_SECONDS / 100)
    return sales.valid_sales([sales.mended(row) for row in rows])


def store(page: Page) -> Document:
    """Write the run's report. Doing it again replaces the file, so it needs no `effect=True`."""
    path = folder("reports") / f"{context().run_id}.md"
    path.write_text(text := page.as_markdown(), encoding="utf-8")
    return Document(text=text, path=str(path))


report = app.flow("report", input=Request, output=Verdict, timeout=300)


@report.step(retry=Retry(3, backoff=0.2))
def retrieve(request: Request = report.input) -> list[Row]:
    """Read the source."""
    if Fault.FLAKY_SOURCE in request.faults and context().attempt == 1:
        raise TransientError("the source is busy")
    return sales.read_rows(folder("inbox") / request.source if request.source else SAMPLE)


@report.step(timeout=1, retry=Retry(1, backoff=0.2))
def clean(rows: list[Row] = needs(retrieve), request: Request = report.input) -> list[Sale]:
    """Turn rows into sales."""
    return clean_thoroughly(rows, request)


@clean.fallback()
def clean_quickly(rows: list[Row] = needs(retrieve)) -> list[Sale]:
    """Keep only the rows that need no mending."""
    return sales.valid_sales(rows)


@report.step()
def analyse(rows: list[Row] = needs(retrieve), cleaned: Outcome[list[Sale]] = maybe(clean)) -> Figures:
    """Add the sales up. Without them, the figures say that no row was counted."""
    return sales.add_up(cleaned.value if cleaned.ok else [], len(rows))


@report.step()
def write(figures: Figures = needs(analyse), request: Request = report.input) -> Document:
    """Write the report. A page that fails validation is passed on as a draft."""
    title, lines = "" if Fault.INVALID_REPORT in request.faults else TITLE, sales.lines_of(figures)
    try:
        return store(Page(title=title, lines=lines))
    except ValidationError as error:
        raise FinalError("the page fails validation", partial=store(Page(title="Draft", lines=lines))) from error


@report.result()
def check(figures: Figures = needs(analyse), written: Outcome[Document] = maybe(write)) -> Verdict:
    """Say what the report lacks, and whether it can be trusted."""
    document = written.value if written.has_value else None
    remarks = [] if figures.counted else ["no row was counted"]
    if document is None:
        remarks.append("no report was written")
    elif not written.ok:
        remarks.append("the report is a draft")
    elif not all(line in document.text for line in sales.lines_of(figures)):
        remarks.append("the report does not match the figures")
    return Verdict(document=document, trusted=written.trusted, remarks=remarks)
