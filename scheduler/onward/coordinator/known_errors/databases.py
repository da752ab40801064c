"""The errors of SQL drivers, and of Django and SQLAlchemy around them."""

import re

from onward.coordinator.known_errors import signs
from onward.coordinator.known_errors.reading import ancestry_of
from onward.coordinator.records import attribute, text_of

# A state, or a class of states by its first two characters. 25006 is a write to a server that a failover demoted.
_SQLSTATES = signs.table(
    {
        signs.UNSENT: "08001 08004 57P03",
        signs.PASSING: "08 25006 25P03 40000 40001 40003 40P01 55P03 57P01 57P02 57P05",
        signs.TIMEOUT: "25P04 57014 HYT00 HYT01",
        signs.EXHAUSTED: "53",
    }
)
_MYSQL_PACKAGES = frozenset({"pymysql", "MySQLdb", "mysql", "mariadb", "asyncmy"})
_MYSQL_CODES = signs.table(
    {
        signs.UNSENT: "2002 2003 2005",
        # PyMySQL gives 0 for a connection that it has lost already.
        signs.PASSING: """0 1020 1047 1053 1158 1159 1160 1161 1205 1213 1317 1792 1836 1927 2006 2013 2055 3101 3572
            4031""",
        signs.TIMEOUT: "1969 3024",
        signs.EXHAUSTED: "1021 1037 1040 1041 1135 1203 1226 1637",
    }
)
# MySQL gives this for whatever an option of the server forbids. Of those options, a failover changes only one.
_FORBIDDEN_BY_AN_OPTION = "1290"
_READ_ONLY = re.compile("read.only")

# libpq gives no state for a failure to connect. Its causes are many and its words may be translated, so it counts
# as temporary unless it is one of the few that last.
_NOT_CONNECTED = re.compile(
    r"connection to server (at|on) |connection (failed|is bad|refused|timeout expired)"
    r"|could not (connect|translate host)|failed to resolve host",
    re.I,
)
_CAUSES = (
    (re.compile(r"too many (clients|connections)|slots are reserved|no more connections allowed"), signs.EXHAUSTED),
    (
        re.compile(
            r"authentication failed|no password supplied|pg_hba\.conf|(role|database|file) \".*\" does not exist"
            r"|not permitted to log in|permission denied|certificate|does not support SSL|invalid .*value"
            r"|unrecognized configuration parameter|invalid port",
            re.I,
        ),
        signs.REJECTED,
    ),
    (re.compile(r"timeout expired|timed out"), signs.UNSENT_IN_TIME),
)
_LOST = re.compile(
    r"(database|table|schema) is locked|connection (is |was |already )?(closed|lost|reset|timed out)"
    r"|closed the connection|terminating connection|could not (receive|send)|eof detected|no connection to the server"
    r"|consuming input failed|is starting up|is shutting down|has been closed unexpectedly|ssl syscall error",
    re.I,
)


def sign_of(error: BaseException) -> signs.Sign | None:
    """The sign of an error's number or state, else of its words."""
    ancestry = ancestry_of(error)
    first = error.args[0] if error.args else None
    if ancestry.packages & _MYSQL_PACKAGES:
        code = str(attribute(error, "errno") or first)
        if code == _FORBIDDEN_BY_AN_OPTION and _READ_ONLY.search(_words(error)):
            return signs.PASSING
        if sign := _MYSQL_CODES.get(code):
            return sign
    state = first if "pyodbc" in ancestry.packages else attribute(error, "sqlstate") or attribute(error, "pgcode")
    if isinstance(state, str):
        if state == "55000" and "recovery is in progress" in _words(error):
            return signs.PASSING
        return _SQLSTATES.get(state) or _SQLSTATES.get(state[:2], signs.FINAL)
    if attribute(error, "connection_invalidated") is True:
        return signs.PASSING
    if "psycopg2.PoolError" in ancestry.paths and "exhausted" in _words(error):
        return signs.EXHAUSTED
    # A wrapper's message may quote the query's parameters, so the driver's error inside is read instead.
    if attribute(error, "orig") is not None:
        return None
    # psycopg2 reports a connection that is lost in the middle of a query as a plain DatabaseError.
    if ancestry.names & {"OperationalError", "InterfaceError"} or ancestry.paths[0] == "psycopg2.DatabaseError":
        return _by_words(_words(error))
    return None


def _words(error: BaseException) -> str:
    return text_of(error)[:2000]


def _by_words(words: str) -> signs.Sign | None:
    if _NOT_CONNECTED.search(words):
        return next((sign for cause, sign in _CAUSES if cause.search(words)), signs.UNSENT)
    return signs.PASSING if _LOST.search(words) else None
