"""Whether this replica's state is fit to judge a press or a webhook by."""

from stallhorn.actions.service import Service
from stallhorn.store.errors import StoreFullError, StoreUnavailableError


def check_ready(service: Service) -> None:
    # A full Redis refuses events, and still takes what people do.
    is_only_full = service.journal.is_loaded and isinstance(service.connection.trouble, StoreFullError)
    if service.not_ready_because and not is_only_full:
        raise StoreUnavailableError(service.not_ready_because)
