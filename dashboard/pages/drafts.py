"""Unsubmitted forms, kept in server memory so that they survive reloads and navigation."""

from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from idealobs.dashboard.pages.form import Form
from idealobs.dashboard.pages.uploads import Uploads

_MAX_DRAFTS_PER_USER = 20


class Draft(NamedTuple):
    form: Form
    uploads: Uploads


class DraftStore:
    """One browser tab's access to its user's `drafts`, which are ordered by edit time, the oldest first."""

    def __init__(self, drafts: dict[str, Draft], upload_directory: Path) -> None:
        self.drafts = drafts
        self.current_id = ""
        """The draft that this tab edited last, until it is submitted."""
        self.uploads = Uploads(upload_directory)
        self._retained_uploads: set[Uploads] = set()
        self._retain_uploads(self.uploads)

    def save_draft(self, draft_id: str, draft: Draft) -> None:
        self.drafts.pop(draft_id, None)
        self.drafts[draft_id] = draft
        self.current_id = draft_id
        if len(self.drafts) > _MAX_DRAFTS_PER_USER:
            del self.drafts[next(iter(self.drafts))]

    def open_draft(self, draft_id: str) -> Draft | None:
        """Return a copy of the draft, so that two tabs never edit one form, or None if it does not exist."""
        if (draft := self.drafts.get(draft_id)) is None:
            return None
        self._retain_uploads(draft.uploads)
        self.current_id = draft_id
        return Draft(deepcopy(draft.form), draft.uploads)

    def close(self) -> None:
        """Delete the uploads that no other open tab uses."""
        while self._retained_uploads:
            uploads = self._retained_uploads.pop()
            uploads.tab_count -= 1
            if not uploads.tab_count:
                uploads.delete_files()

    def _retain_uploads(self, uploads: Uploads) -> None:
        if uploads not in self._retained_uploads:
            self._retained_uploads.add(uploads)
            uploads.tab_count += 1
