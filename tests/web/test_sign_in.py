from contextlib import closing

import pytest

from fairgpu.api.app import create_app
from fairgpu.model.errors import UnauthenticatedError
from fairgpu.settings.file import Settings
from fairgpu.web.app import ROUTERS
from tests.service.rig import Rig
from tests.web.harness import Visitor, token_for, words

ROUTES = [
    (method, route.path_format.format_map(dict.fromkeys(route.param_convertors, 1)))
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
]


def signed_in(client):
    return client.get("/jobs").url.path == "/jobs"


def test_every_form_needs_the_sessions_own_csrf_token(visitor):
    admin, foreign = visitor("admin"), {"csrf": visitor("ada").csrf}
    attempts = [
        {"data": {}},
        {"data": foreign},
        {"data": {"csrf": "é"}},
        {"data": {"csrf": admin.csrf}, "headers": {"Sec-Fetch-Site": "same-site"}},
    ]
    for path in (path for method, path in ROUTES if method == "POST"):
        for attempt in attempts:
            reply = admin.post(path, **attempt)
            assert (reply.status_code, "out of date" in reply.text) == (403, True), path


def test_no_page_fails_on_an_empty_site_or_lacks_the_policy(visitor):
    admin = visitor("admin")
    for path in ("/no/such/page", *(path for method, path in ROUTES if method == "GET")):
        reply = admin.get(path, follow_redirects=False)
        assert reply.status_code != 500, path
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        assert "unsafe" not in reply.headers["content-security-policy"]


def test_a_session_is_no_key_to_the_api(visitor):
    assert visitor("admin").get("/api/v1/me").status_code == 401


def test_a_wrong_token_is_refused_and_not_shown_again(app):
    reply = Visitor(app).send_form("/sign-in", token="fgpu_wrong")
    assert reply.status_code == 401
    assert "unknown or revoked" in words(reply)
    assert "fgpu_wrong" not in reply.text


@pytest.mark.parametrize(
    ("asked", "reached"),
    [
        ("/jobs?user=ada", "/jobs?user=ada"),
        *((away, "/") for away in ("//x.test", "/\\x.test", "https://x.test", "/\t/x.test", "")),
    ],
)
def test_signing_in_leads_only_to_a_page_of_this_site(rig, app, asked, reached):
    client = Visitor(app, follow_redirects=False)
    reply = client.send_form("/sign-in", token=token_for(rig.service, "ada"), next=asked)
    assert reply.headers["location"] == reached


@pytest.mark.parametrize(
    ("scheme", "url", "secure"),
    [("http", None, False), ("https", None, True), ("http", "https://gpu.example.org", True)],
)
def test_the_cookie_is_guarded(database, scheme, url, secure):
    with closing(Rig(database, settings=Settings.parse(f"url: {url or 'null'}"))) as rig:
        client = Visitor(create_app(rig.service), base_url=f"{scheme}://testserver")
        link = rig.service.sessions.link(token_for(rig.service, "ada"))
        flags = client.get(link.path, follow_redirects=False).headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=lax"} <= {*flags}
    assert ("Secure" in flags) == secure


def test_signing_out_ends_the_session_on_the_server(app, visitor):
    ada = visitor("ada")
    copy = Visitor(app, cookies=dict(ada.cookies))
    assert signed_in(copy)
    assert "signed out" in words(ada.send_form("/sign-out"))
    assert not signed_in(copy)


def test_a_link_works_once_and_not_from_another_site(rig, app):
    link = rig.service.sessions.link(token_for(rig.service, "ada")).path
    lured, first, second = Visitor(app), Visitor(app), Visitor(app)
    lured.get(link, headers={"Sec-Fetch-Site": "cross-site"})
    first.get(link)
    assert "expired or has been used" in words(second.get(link))
    assert [signed_in(each) for each in (lured, first, second)] == [False, True, False]


def test_a_session_for_an_unknown_user_is_refused(rig):
    with pytest.raises(UnauthenticatedError, match="nobody may not sign in"):
        rig.service.sessions.start_for("nobody")


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/jobs/9", 404),
        ("/jobs?cursor=x", 422),
        ("/jobs?q=%00", 422),
        ("/?days=x", 422),
        ("/?pool=x", 404),
        ("/nodes/n0/drain", 404),
        ("/static/styles", 404),
        ("/audit?from=yesterday", 422),
    ],
)
def test_a_bad_address_gets_a_page_that_says_so(visitor, path, status):
    reply = visitor("admin").get(path)
    assert (reply.status_code, 'role="alert"' in reply.text) == (status, True)
