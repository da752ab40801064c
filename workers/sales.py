"""The report pipeline's own work, which knows nothing of Onward."""

import csv
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError


class Row(BaseModel):
    """A line of the source, as it was typed."""

    region: str
    product: str
    amount: str


class Sale(BaseModel):
    """A line that can be counted."""

    region: str = Field(pattern=r"^[a-z]+$")
    product: str
    amount: Decimal


class Figures(BaseModel):
    """Totals by region, and how many of the source's rows went into them."""

    totals: dict[str, Decimal]
    counted: int
    rows: int


class Page(BaseModel):
    """What a report must have before it is stored."""

    title: str = Field(min_length=1)
    lines: list[str] = Field(min_length=1)

    def as_markdown(self) -> str:
        """The page as text."""
        return "\n".join([f"# {self.title}", "", *self.lines, ""])


def read_rows(path: Path) -> list[Row]:
    """The rows of a CSV file with the columns region, product and amount."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [Row.model_validate(row) for row in csv.DictReader(file, restval="")]


def valid_sales(rows: list[Row]) -> list[Sale]:
    """The rows that are right as they stand."""
    sales = []
    for row in rows:
        with suppress(ValidationError):
            sales.append(Sale.model_validate(row.model_dump()))
    return sales


def mended(row: Row) -> Row:
    """The row without stray capitals, spaces, dollar signs and thousands separators."""
    return Row(region=row.region.strip().lower(), product=row.product, amount=row.amount.lstrip("$").replace(",", ""))


def add_up(sales: list[Sale], rows: int) -> Figures:
    """The totals by region."""
    totals: defaultdict[str, Decimal] = defaultdict(Decimal)
    for sale in sales:
        totals[sale.region] += sale.amount
    return Figures(totals=dict(sorted(totals.items())), counted=len(sales), rows=rows)


def lines_of(figures: Figures) -> list[str]:
    """The body of the report."""
    totals = [f"- {region}: {total:.2f}" for region, total in figures.totals.items()]
    return [*totals, f"Counted {figures.counted} of {figures.rows} rows."]
