"""Expecting an error by its SQLSTATE."""

from contextlib import contextmanager

import psycopg
import pytest

NEW_TRANSACTION_TIMEOUT = "PS001"
INVALID_TXN_STATUS = "PS002"
TRANSACTION_CONFLICT = "PS003"
TRANSACTION_NOT_FOUND = "PS004"
END_TRANSACTION_TIMEOUT = "PS005"
OPERATION_TIMEOUT = "PS008"

DIVISION_BY_ZERO = "22012"
INVALID_PARAMETER_VALUE = "22023"
NULL_VALUE_NOT_ALLOWED = "22004"
UNIQUE_VIOLATION = "23505"
READ_ONLY_TRANSACTION = "25006"
SERIALIZATION_FAILURE = "40001"
INSUFFICIENT_PRIVILEGE = "42501"
UNDEFINED_OBJECT = "42704"
NOT_IN_PREREQUISITE_STATE = "55000"
QUERY_CANCELED = "57014"


@contextmanager
def raises(sqlstate):
    with pytest.raises(psycopg.Error) as caught:
        yield caught
    assert caught.value.sqlstate == sqlstate, caught.value
