"""The body of `GET /catalog`. Each task is turned into JSON once, and the latest pages are kept."""

from weakref import WeakKeyDictionary

from sparring.server.environment import task_info
from sparring.server.functions.once import once_each
from sparring.server.games.catalog import Catalog

_PAGES_KEPT = 16
# A refresh makes a new catalogue, so nothing here can go stale.
_rows: WeakKeyDictionary[Catalog, dict[str, bytes]] = WeakKeyDictionary()


def _page(
    catalog: Catalog, filters: tuple[str | None, ...], offset: int, limit: int | None
) -> bytes:
    tasks, rows = catalog.select(*filters), _rows.setdefault(catalog, {})
    shown = tasks[offset:][:limit]
    for task in shown:
        if task.task_id not in rows:
            rows[task.task_id] = task_info(task).model_dump_json().encode()
    return b'{"total":%d,"tasks":[%b]}' % (len(tasks), b",".join(rows[t.task_id] for t in shown))


catalog_page = once_each(_page, _PAGES_KEPT)
