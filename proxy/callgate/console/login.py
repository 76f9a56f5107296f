"""Signing in and out."""

import math
import re

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from callgate.console import origins
from callgate.console.frame import SESSION_COOKIE, Frame, parse_form, read_body
from callgate.identity.sign_ins import LOCAL_SECONDS, LockedOutError, Person
from callgate.state.activity import Entry

# A path of ours: no second slash or backslash in front, and nothing that a browser would drop.
_OWN_PATH = re.compile(r"/(?![/\\])[!-\[\]-~]{0,1500}")


def routes(frame: Frame) -> list[Route]:
    login = _Login(frame)
    return [
        Route("/login", login.show),
        Route("/login", login.with_password, methods=["POST"]),
        Route("/logout", login.sign_out, methods=["POST"]),
    ]


class _Login:
    def __init__(self, frame: Frame) -> None:
        self._frame, self._config = frame, frame.config
        self._store, self._clock = frame.deployment.store, frame.deployment.clock

    async def show(self, request: Request) -> Response:
        self._frame.check_source(request)
        wanted = self._own_path(request.query_params.get("next", ""))
        return self._frame.redirect(wanted) if await self._frame.person(request) else self._form(request, wanted)

    async def with_password(self, request: Request) -> Response:
        """The origin is checked first, so that another site's page cannot use up the attempts."""
        self._frame.check_source(request)
        form = parse_form(request, await read_body(request))
        wanted, now = self._own_path(form.get("next", "")), self._clock()
        if not (origins.is_local(request, self._config) and self._config.manager_password):
            return await self._refuse(request, wanted, 403, "PASSWORD_NOT_OFFERED", "No password is accepted here.")
        try:
            attempt = form.get("password", ""), origins.client_ip(request), now
            cookie = await self._store.run(self._frame.sign_ins.with_password, *attempt)
        except LockedOutError as lockout:
            seconds = math.ceil(lockout.until - now)
            text = f"Too many wrong passwords. Try again in {math.ceil(seconds / 60)} min."
            response = await self._refuse(request, wanted, 429, "LOCKED_OUT", text)
            response.headers["retry-after"] = str(seconds)
            return response
        if cookie is None:
            return await self._refuse(request, wanted, 401, "WRONG_PASSWORD", "That is not the password.")
        return await self._admit(request, wanted, cookie, LOCAL_SECONDS)

    async def sign_out(self, request: Request) -> Response:
        frame = self._frame
        frame.check_source(request)
        if cookie := frame.cookies.get(request, SESSION_COOKIE):
            frame.check_csrf(request, parse_form(request, await read_body(request)))
            person = await frame.person(request)
            await self._store.run(frame.sign_ins.end, cookie)
            self._log(request, person, "sign out")
        response = frame.redirect(frame.url("/login"))
        frame.cookies.drop(response, SESSION_COOKIE)
        return response

    async def _admit(self, request: Request, wanted: str, cookie: str, seconds: int) -> Response:
        frame = self._frame
        if earlier := frame.cookies.get(request, SESSION_COOKIE):
            await self._store.run(frame.sign_ins.end, earlier)
        self._log(request, await self._store.run(frame.sign_ins.find, cookie, self._clock()), "sign in")
        response = frame.redirect(wanted)
        frame.cookies.put(response, SESSION_COOKIE, cookie, seconds)
        return response

    async def _refuse(
        self, request: Request, wanted: str, status: int, code: str, text: str, who: str = ""
    ) -> Response:
        entry = Entry("", who, "", origins.client_ip(request), "console", "sign in", outcome="denied", code=code)
        await self._frame.deployment.activity.record_stranger(entry, self._clock())
        return self._form(request, wanted, status, text)

    def _log(self, request: Request, person: Person | None, what: str) -> None:
        if person:
            address, way = origins.client_ip(request), "password" if person.is_local else "provider"
            for site in person.roles:
                entry = Entry(site, person.at(site).name, "", address, "console", what, way, "ok")
                self._frame.deployment.activity.record_later(entry, self._clock())

    def _form(self, request: Request, wanted: str, status: int = 200, error: str = "") -> Response:
        is_local = origins.is_local(request, self._config)
        return self._frame.html(
            "login.html",
            status,
            next=wanted,
            error=error,
            is_local=is_local,
            has_password=is_local and bool(self._config.manager_password),
            provider=None,
        )

    def _own_path(self, wanted: str) -> str:
        root = self._frame.root
        is_ours = wanted.startswith(root) and _OWN_PATH.fullmatch(wanted.removeprefix(root))
        return wanted if is_ours else self._frame.url("/")
