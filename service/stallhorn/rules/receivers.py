"""The `receivers` section: where messages can go."""

from typing import Annotated, Literal

from pydantic import Field, SecretStr

from stallhorn.rules.fields import Duration, Section, Url


class ReceiverSection(Section):
    fallback: str | None = None
    """The receiver that takes over when this one fails. Without it, `default.chat` does."""
    fallback_after: Duration = 120.0
    """How long this one may fail before that."""

    def destination(self) -> tuple[str, ...]:
        """What must stay the same for a resolve to reach what its trigger opened. May hold secrets."""
        return ()


class ConsoleSection(ReceiverSection):
    type: Literal["console"]


class SlackSection(ReceiverSection):
    type: Literal["slack"]
    channel: str | None = None
    token: SecretStr | None = None
    webhook_url: SecretStr | None = None
    api_url: Url = "https://slack.com/api/"
    signing_secret: SecretStr | None = None
    app_token: SecretStr | None = None


class PagerDutySection(ReceiverSection):
    type: Literal["pagerduty"]
    routing_key: SecretStr
    url: Url = "https://events.pagerduty.com"
    ca_file: str | None = None
    webhook_secret: SecretStr | None = None


AnyReceiverSection = Annotated[ConsoleSection | SlackSection | PagerDutySection, Field(discriminator="type")]
