"""What can go wrong in talking to Airflow."""


class AirflowError(Exception):
    """Its text names the cause and holds no secret. `status` is Airflow's answer, if there was one."""

    def __init__(self, text: str, status: int | None = None) -> None:
        super().__init__(text)
        self.status = status

    @property
    def is_outage(self) -> bool:
        """Whether any other request would fare the same just now."""
        return self.status is None or self.status in (401, 408, 429, 502, 503, 504) or self.status < 400
