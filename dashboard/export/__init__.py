"""Export of a study as a zip archive or an HTML report."""

from idealobs.dashboard.export.archive import study_archive, write_archive
from idealobs.dashboard.export.report import report_html

__all__ = ["report_html", "study_archive", "write_archive"]
