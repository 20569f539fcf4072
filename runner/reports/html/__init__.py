"""One HTML page about one run or many, which works offline."""

from runner.reports.html.page import write_report

__all__ = ["write_report"]
