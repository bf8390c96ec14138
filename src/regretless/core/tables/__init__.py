"""Reading and validation of users' tables, and CSV export."""

from regretless.core.tables.csv_export import write_csv
from regretless.core.tables.table import Table

__all__ = ["Table", "write_csv"]
