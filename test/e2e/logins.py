"""Giving a server its login, and seeing what the relay makes of it."""

from psycopg.sql import SQL, Identifier, Literal

from rig.waiting import wait_until


def create_with_options(session, what, options):
    pairs = SQL(", ").join(
        SQL("{} {}").format(Identifier(name), Literal(str(value)))
        for name, value in options.items()
        if value is not None
    )
    session.connection.execute(SQL("CREATE {} OPTIONS ({})").format(SQL(what), pairs))


def set_login(session, **options):
    """Replaces the PUBLIC user mapping of the server `pulsar`."""
    with session.transaction():
        session.execute("DROP USER MAPPING IF EXISTS FOR PUBLIC SERVER pulsar")
        if options:
            create_with_options(session, "USER MAPPING FOR PUBLIC SERVER pulsar", options)


def wait_for_error(db, words):
    """Returns the server's last_error, once that holds these words."""
    try:
        return wait_until(
            lambda: words in (error := db.status().last_error or "") and error, repr(words)
        )
    except TimeoutError as error:
        raise TimeoutError(f"{error}\n{db.status()}") from None
