"""The web page and the OpenAPI page. Neither loads anything from another host."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

_WEB = Path(__file__).parents[2] / "web"
_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"
_REVALIDATE = {"Cache-Control": "no-cache"}  # After an upgrade, a browser must not mix old modules with new ones.

router = APIRouter(include_in_schema=False)


class _PageFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_REVALIDATE)
        return response


@router.get("/")
async def web_page() -> FileResponse:
    return FileResponse(_WEB / "index.html", headers={"Content-Security-Policy": _POLICY, **_REVALIDATE})


@router.get("/docs")
async def openapi_page() -> HTMLResponse:
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="kmeansd API",
        swagger_js_url="docs/assets/swagger-ui-bundle.js",
        swagger_css_url="docs/assets/swagger-ui.css",
        swagger_favicon_url="docs/assets/favicon-32x32.png",
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )


router.mount("/static", _PageFiles(directory=_WEB, check_dir=False))
router.mount("/docs/assets", StaticFiles(packages=[("fastapi_swagger", "resources")]))
