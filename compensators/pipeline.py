"""Repairs for the report pipeline. They run beside the main path, on clocks of their own."""

from onward import needs
from workers.pipeline import TITLE, Document, Request, analyse, clean, clean_thoroughly, report, retrieve, store, write
from workers.sales import Figures, Page, Row, Sale, lines_of


@clean.compensate(timeout=60)
def clean_at_leisure(rows: list[Row] = needs(retrieve), request: Request = report.input) -> list[Sale]:
    """The same work as `clean`, with the time that it needs."""
    return clean_thoroughly(rows, request)


@write.compensate()
def rewrite(figures: Figures = needs(analyse)) -> Document:
    """Replace the draft with a page that has its title."""
    return store(Page(title=TITLE, lines=lines_of(figures)))
