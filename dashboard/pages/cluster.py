"""The Cluster page: worker status, running studies and recent failures."""

from asyncio import wrap_future

from idealobs.dashboard.pages.page import Page, SessionContext
from idealobs.studies.execution.status import ClusterStatus
from idealobs.studies.store.snapshot import State, StudyRecord


class ClusterPage(Page):
    template_name, title, section = "cluster.html", "Cluster", "cluster"

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self.status: ClusterStatus | None = None
        self.running_studies: list[StudyRecord] = []
        self._names_by_id: dict[str, str] = {}

    async def load_data(self) -> None:
        self.status = await wrap_future(self.workspace.runner.get_status())
        records = await self.list_records()
        self.running_studies = [record for record in reversed(records) if record.state is State.RUNNING]
        self._names_by_id = {record.id: record.name for record in records}

    def insert_study_names(self, message: str) -> str:
        """Put the study's name before each study id in the failure `message`."""
        return " ".join(
            f"“{self._names_by_id[token]}” ({token})" if token in self._names_by_id else token
            for token in message.split(" ")
        )
