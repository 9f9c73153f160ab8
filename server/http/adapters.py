"""`/adapters`: the shipped adapters of the games that are served, as a list and as downloads."""

from collections.abc import Collection
from functools import cache
from io import BytesIO
from zipfile import ZipFile

from fastapi import FastAPI, HTTPException, Response

from sparring.models import AdapterInfo
from sparring.shipped import shipped_adapters


def add_adapter_routes(app: FastAPI, games: Collection[str]) -> None:
    seats = {
        f"{adapter.info.game}/{adapter.info.role}": adapter
        for adapter in shipped_adapters()
        if adapter.info.game in games
    }

    @cache
    def zipped(seat: str) -> bytes:
        """Not compressed: weights hardly shrink."""
        with ZipFile(buffer := BytesIO(), "w", strict_timestamps=False) as archive:
            for path in seats[seat].files():
                archive.write(path, path.name)
        return buffer.getvalue()

    @app.get("/adapters")
    def list_adapters() -> list[AdapterInfo]:
        return [adapter.info for adapter in seats.values()]

    @app.get("/adapters/{game}/{role}.zip")
    def download_adapter(game: str, role: str) -> Response:
        if (seat := f"{game}/{role}") not in seats:
            raise HTTPException(
                404, f"no such adapter: this server has {', '.join(seats) or 'none'}"
            )
        name = {"content-disposition": f'attachment; filename="sparring-{game}-{role}.zip"'}
        return Response(zipped(seat), headers=name, media_type="application/zip")
