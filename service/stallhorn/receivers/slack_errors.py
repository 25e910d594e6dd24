"""Slack's error codes, sorted by what to do about them."""

import re
from collections.abc import Mapping

from stallhorn.receivers.base import DeliveryError
from stallhorn.receivers.network import http_failure, retry_after_s

_CREDENTIALS = (
    "invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive", "missing_scope",
    "no_permission", "not_allowed_token_type", "access_denied", "accesslimited", "team_access_not_granted",
)  # fmt: skip
_DESTINATION = (
    "channel_not_found", "not_in_channel", "is_archived", "is_inactive", "restricted_action", "ekm_access_denied",
    "messages_tab_disabled", "team_not_found", "users_not_found", "user_not_found", "user_disabled",
    "message_limit_exceeded", "cannot_dm_bot",
)  # fmt: skip
_CONTENT = (
    "invalid_blocks", "msg_blocks_too_long", "msg_too_long", "no_text", "too_many_attachments", "invalid_arguments",
    "invalid_metadata", "metadata_too_large", "metadata_must_be_sent_from_app", "invalid_payload",
)  # fmt: skip
_THAT_MESSAGE = ("message_not_found", "cant_update_message", "edit_window_closed", "cannot_reply_to_message")
_NEW_TOKEN = "copy the bot token from the app's OAuth & Permissions page"
_NEW_WEBHOOK = "make a new incoming webhook, and put its URL in webhook_url"
_FIXES = {
    "invalid_auth": _NEW_TOKEN,
    "token_revoked": _NEW_TOKEN,
    "token_expired": _NEW_TOKEN,
    "not_allowed_token_type": _NEW_TOKEN,
    "account_inactive": "install the app in the workspace again",
    "missing_scope": "add the scope to the app, and install it again",
    "channel_not_found": "check the channel's name, and if it is private, invite the app with /invite",
    "not_in_channel": "invite the app to the channel with /invite",
    "is_archived": "unarchive the channel, or name another",
    "no_service": _NEW_WEBHOOK,
    "invalid_token": _NEW_WEBHOOK,
}


class SlackRefusal(DeliveryError):
    def __init__(self, status: int, headers: Mapping[str, str], code: object, scope: object = None) -> None:
        self.code = _vetted(code)
        detail = f"{self.code} {_vetted(scope)}".strip() + (f": {_FIXES[self.code]}" if self.code in _FIXES else "")
        by_status = http_failure("Slack", status, headers, detail)
        throttled = status == 429 or self.code in ("ratelimited", "rate_limited")
        super().__init__(
            f"Slack answered {detail or 'with a reply that could not be read'}" if status == 200 else str(by_status),
            permanent=by_status.permanent
            or self.code.startswith(_CREDENTIALS + _DESTINATION + _CONTENT + _THAT_MESSAGE),
            retry_after_s=(retry_after_s(headers) or 1.0) if throttled else by_status.retry_after_s,
            may_have_landed=status >= 500 or (status == 200 and self.code in ("", "internal_error", "fatal_error")),
        )

    @property
    def is_about_content(self) -> bool:
        return self.code.startswith(_CONTENT)

    @property
    def is_about_that_message(self) -> bool:
        """The message cannot be edited or replied to, though a new one may still be posted."""
        return self.code.startswith((*_THAT_MESSAGE, "channel_not_found", "not_in_channel", "is_archived"))


def _vetted(word: object) -> str:
    """Only what looks like a code is repeated: a proxy's error page may quote the request."""
    return word if isinstance(word, str) and re.fullmatch(r"[a-z_:.]{1,60}", word) else ""
