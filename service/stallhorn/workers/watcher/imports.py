"""DAG files that cannot be imported."""

from stallhorn.airflow.model import ImportFailure
from stallhorn.events.intake import masked
from stallhorn.events.model import MAX_NAME, Error
from stallhorn.workers.watcher.watch import Watch

MAX_FILES = 500
_DEFAULT_BUNDLE = "dags-folder"


async def check_imports(watch: Watch) -> None:
    watch.import_failures = None
    failures = await watch.client.import_failures(MAX_FILES)
    found = [
        watch.finding("import_error", about=_file(each), error=Error(message=masked(each.stack_trace)))
        for each in failures
    ]
    # Past the limit, a file that is not listed may still be broken.
    is_whole = len(failures) < MAX_FILES
    await watch.report("import_error", found if is_whole else [*watch.standing("import_error"), *found])
    watch.import_failures = failures if is_whole else None


def _file(failure: ImportFailure) -> str:
    bundle = "" if failure.bundle_name in (None, _DEFAULT_BUNDLE) else f"{failure.bundle_name}:"
    return f"{bundle}{failure.filename}"[-MAX_NAME:]
