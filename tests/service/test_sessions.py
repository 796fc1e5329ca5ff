import pytest

from fairgpu.model.errors import UnauthenticatedError


@pytest.fixture
def token(rig):
    rig.service.users.add(rig.admin, "ada", False, None)
    return rig.service.tokens.create(rig.admin, "ada", None)


def test_a_session_ends_after_twelve_hours(rig, token):
    session = rig.service.sessions.start_with_token(token.secret)
    rig.wait("11h59m")
    assert rig.service.sessions.find(session).user.name == "ada"
    rig.wait("1m")
    assert rig.service.sessions.find(session) is None


def test_revoking_a_token_ends_its_sessions_and_links_and_no_others(rig, token):
    sessions = rig.service.sessions
    used, unused = (sessions.link(token.secret).path.partition("=")[2] for _ in range(2))
    ended = [sessions.start_with_token(token.secret), sessions.start_with_link(used)]
    other = sessions.start_for("ada")
    rig.service.tokens.revoke(rig.admin, token.id)
    assert [*map(sessions.find, ended)] == [None, None]
    assert sessions.find(other)
    with pytest.raises(UnauthenticatedError):
        sessions.start_with_link(unused)


def test_disabling_a_user_ends_their_sessions_for_good(rig, token):
    session = rig.service.sessions.start_for("ada")
    for disabled in (True, False):
        rig.service.users.change(rig.admin, "ada", None, None, disabled)
        assert rig.service.sessions.find(session) is None


def test_a_link_is_no_session_and_lasts_an_hour(rig, token):
    sessions = rig.service.sessions
    code = sessions.link(token.secret).path.partition("=")[2]
    assert sessions.find(code) is None
    rig.wait("1h")
    for secret in (code, sessions.start_with_token(token.secret)):
        with pytest.raises(UnauthenticatedError):
            sessions.start_with_link(secret)
