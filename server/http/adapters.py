"""`/adapters`: the shipped adapters of the games that are served, as a list and as downloads."""

from collections.abc import Collection
from functools import cache
from io import BytesIO
from zipfile import ZipFile

from fastapi import FastAPI, HTTPException, Response

from sparring.models import AdapterInfo
from sparring.shipped import shipped_adapters


def add_adapter_routes(app: FastAPI, games: Collection[str]) -> None:
    adapters = {
        f"{adapter.info.game}/{adapter.info.role}": adapter
        for adapter in shipped_adapters()
        if adapter.info.game in games
    }

    @cache
    def zipped(name: str) -> bytes:
        """Not compressed: weights hardly shrink."""
        with ZipFile(buffer := BytesIO(), "w", strict_timestamps=False) as archive:
            for path in adapters[name].files():
                archive.write(path, path.name)
        return buffer.getvalue()

    @app.get("/adapters")
    def list_adapters() -> list[AdapterInfo]:
        return [adapter.info for adapter in adapters.values()]

    @app.get("/adapters/{game}/{role}.zip")
    def download_adapter(game: str, role: str) -> Response:
        if (name := f"{game}/{role}") not in adapters:
            raise HTTPException(
                404, f"no such adapter: this server has {', '.join(adapters) or 'none'}"
            )
        header = {"content-disposition": f'attachment; filename="sparring-{game}-{role}.zip"'}
        return Response(zipped(name), headers=header, media_type="application/zip")
