"""What can go wrong with the store."""


class StoreUnavailableError(Exception):
    """Redis is down, full or failing over. It may well work in a moment."""


class StoreFullError(StoreUnavailableError):
    pass


class UnusableStoreError(Exception):
    """Something must be changed before Stallhorn can use this Redis. The text says what."""


class NewerStoreError(UnusableStoreError):
    pass
