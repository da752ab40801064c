"""smtplib's errors, raised against a real SMTP server."""

import smtplib

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from onward.private_redis import free_port
from tests.support.failures import kinds, raised_by
from tests.support.service import refusing_port


class Mailbox:
    """Answers a stage with the code that the mail names for it, as in "rcpt-451@example.test"."""

    def reply(self, stage, text):
        return f"{text[len(stage) + 1 :][:3]} no" if text.startswith(f"{stage}-") else "250 OK"

    async def handle_MAIL(self, server, session, envelope, address, options):
        envelope.mail_from = session.sender = address
        return self.reply("mail", address)

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return self.reply("rcpt", address)

    async def handle_DATA(self, server, session, envelope):
        return self.reply("data", envelope.mail_from)

    async def handle_QUIT(self, server, session, envelope):
        return "451 no" if getattr(session, "sender", "").startswith("quit-") else "221 Bye"


def authenticate(server, session, envelope, mechanism, login):
    return AuthResult(success=False, handled=False, message=f"{login.login.decode()} no")


@pytest.fixture(scope="module")
def port():
    options = {"server_hostname": "localhost", "authenticator": authenticate, "auth_require_tls": False}
    server = Controller(Mailbox(), "127.0.0.1", free_port(), ready_timeout=30, **options)
    server.start()
    yield server.port
    server.stop()


def send(port, sender, *recipients, user=None):
    with smtplib.SMTP("127.0.0.1", port, local_hostname="localhost") as client:
        if user:
            client.login(user, "dummy")
        client.sendmail(f"{sender}@example.test", [f"{name}@example.test" for name in recipients], "Hello")


@pytest.mark.parametrize("stage", ["mail", "rcpt", "data"])
@pytest.mark.parametrize("code", [421, 450, 451, 452, 454, 550, 554])
def test_a_refused_mail_was_not_sent(port, stage, code):
    kind = "transient" if code < 500 else "final"
    assert kinds(raised_by(send, port, f"{stage}-{code}", f"{stage}-{code}")) == (kind, kind)


def test_a_mail_is_retried_if_one_of_its_recipients_may_yet_take_it(port):
    assert kinds(raised_by(send, port, "ann", "rcpt-550", "rcpt-451")) == ("transient", "transient")


def test_an_error_that_answers_no_mail_proves_nothing(port):
    assert kinds(raised_by(send, port, "ann", "bob", user="454")) == ("transient", "uncertain")
    assert kinds(raised_by(send, port, "ann", "bob", user="535")) == ("final", "uncertain")
    assert kinds(raised_by(send, port, "quit-after-delivery", "bob")) == ("transient", "uncertain")
    with refusing_port() as closed:
        assert kinds(raised_by(send, closed, "ann", "bob")) == ("transient", "uncertain")
