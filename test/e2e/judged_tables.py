"""The tables and changes on which Debezium's engine and the format `debezium` are compared."""

from dataclasses import dataclass, field

TYPES = """
    CREATE EXTENSION hstore; CREATE EXTENSION ltree; CREATE EXTENSION citext; CREATE EXTENSION isn;
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TYPE pair AS (a int, b text);
    CREATE DOMAIN price AS numeric(8, 2)"""

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"

# Values that Debezium keeps, by type.
KEPT = {
    "bool": ["t", "f"],
    "int2": ["1", "-32768", "32767"],
    "int4": ["1", "-2147483648", "2147483647"],
    "int8": ["1", "-9223372036854775808", "9223372036854775807"],
    "oid": ["1", "4294967295"],
    "float4": ["0.1", "3.4028235e38", "NaN", "Infinity", "-Infinity"],
    "float8": ["0.1", "1.7976931348623157e308", "NaN", "Infinity", "-Infinity"],
    "numeric": ["12.34", "0", "-128", "1e40", "-0.000000000000000000001"],
    "numeric(9,2)": ["12.34", "0", "-1.28", "1.28", "-9999999.99"],
    "numeric(20)": ["7", "-99999999999999999999"],
    "price": ["12.34", "-1"],
    "money": ["12.34", "0", "-1234567.89", "-92233720368547758.08"],
    "text": ["plain", "", 'é😀 "q" \\ \n\t\x01', "null"],
    "varchar(9)": ["short", ""],
    "char(4)": ["ab", "abcd"],
    '"char"': ["x"],
    "citext": ["MiXed"],
    "bytea": ["\\x00ff10", "", "\\x" + "fb" * 70],
    "uuid": [UUID],
    "xml": ["<a>b</a>"],
    "json": ['{"b": 1,  "a": [2]}', "null", '"s"'],
    "jsonb": ['{"a": [1.50, null]}', "null", '"s"', "[1]"],
    "hstore": ["a=>1", "", "a=>NULL", '"q\\"N,="=>"\\\\ é"', "b=>1, aa=>2, z=>3, Q=>4"],
    "ltree": ["a.b.c", ""],
    "mood": ["glad", "sad"],
    "date": ["2024-02-29", "1582-10-10", "0044-03-15 BC", "5874897-12-31", "infinity", "-infinity"],
    "time": ["12:34:56.789012", "00:00", "23:59:59.999999", "24:00"],
    "time(0)": ["12:34:56"],
    "time(3)": ["12:34:56.789", "24:00"],
    "timetz": ["12:34:56.789+00", "00:00+00", "01:02:03.000004+00", "05:00:00.5+00", "24:00+00"],
    "timestamp": [
        "2024-02-29 12:34:56.789012",
        "1969-12-31 23:59:59.999999",
        "0044-03-15 12:00 BC",
        "12345-01-01",
        "infinity",
        "-infinity",
    ],
    "timestamp(0)": ["2024-02-29 12:34:56"],
    "timestamp(3)": ["2024-02-29 12:34:56.789", "1969-12-31 23:59:59.999", "infinity", "-infinity"],
    "timestamptz": [
        "2024-02-29 12:34:56.789012+02",
        "0044-03-15 12:00+00 BC",
        "12345-01-01 00:00+00",
        "1969-12-31 23:59:59.5+00",
        "infinity",
        "-infinity",
    ],
    "timestamptz(0)": ["2024-02-29 12:34:56+00"],
    "timestamptz(3)": ["2024-02-29 12:34:56.7+00", "2024-01-01 00:00+00"],
    "interval": ["3 days 04:05:06.789012", "0", "-00:00:00.000001"],
    "bit(1)": ["1", "0"],
    "bit(10)": ["1000000001", "0000000000", "0000000110"],
    "varbit(12)": ["101", "100000000001"],
    "varbit": ["101", "1"],
    "varbit(1)": ["1", "0"],
    "point": ["(1.5,-2)", "(0,0)"],
    "box": ["(3,4),(1,2)"],
    "line": ["{1,2.5,-3}"],
    "lseg": ["[(1,2),(3,4.5)]"],
    "path": ["[(1,2),(3,4)]", "((1,2),(3,4),(5,0))", "[(1,2)]"],
    "polygon": ["((1,2),(3,4),(5,0))"],
    "circle": ["<(1,2),3.5>"],
    "inet": ["192.0.2.1/24", "2001:db8::1"],
    "cidr": ["192.0.2.0/24"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "int4range": ["[1,5)", "empty", "(,)"],
    "int8range": ["[1,5)"],
    "numrange": ["(1.5,2.50]"],
    "daterange": ["[2024-01-01,infinity)"],
    "tsrange": ["[2024-01-01 12:00,2024-01-02)"],
    "tstzrange": ["[2024-01-01 12:00+02,)"],
    "tsvector": ["a:1 fat:2B cat"],
    "isbn": ["0-393-04002-X"],
    "bool[]": ["{t,NULL,f}"],
    "int2[]": ["{1,-2}"],
    "int4[]": ["{1,NULL,3}", "{}"],
    "int8[]": ["{9223372036854775807}"],
    "oid[]": ["{1,4294967295}"],
    "float4[]": ["{0.1,NaN}"],
    "float8[]": ["{0.1,-Infinity}"],
    "numeric[]": ["{1.5,NULL,-2}"],
    "numeric(9,2)[]": ["{12.34,NULL}"],
    "text[]": ['{a,"b c",NULL,"NULL","","q\\""}', "{}"],
    "varchar(9)[]": ["{a,b}"],
    "char(4)[]": ["{ab}"],
    "uuid[]": [f"{{{UUID},NULL}}"],
    "json[]": ['{"[1, 2]","null"}'],
    "jsonb[]": ['{"[1, 2]","[3, 4]"}'],
    "mood[]": ["{sad,glad}"],
    "date[]": ["{2024-02-29,NULL}", "{infinity,-infinity}"],
    "time[]": ["{12:34:56.789}"],
    "timetz[]": ["{12:34:56+00}"],
    "timestamp[]": ['{"2024-02-29 12:34:56.789012"}', "{infinity,-infinity}"],
    "timestamp(3)[]": ['{"2024-02-29 12:34:56.789"}'],
    "timestamptz[]": ['{"2024-02-29 12:34:56.7+00"}', "{infinity,-infinity}"],
    "inet[]": ["{192.0.2.1}"],
    "cidr[]": ["{192.0.2.0/24}"],
    "macaddr[]": ["{08:00:2b:01:02:03}"],
    "macaddr8[]": ["{08:00:2b:01:02:03:04:05}"],
    "int4range[]": ['{"[1,5)"}'],
    "int8range[]": ['{"[1,5)"}'],
    "numrange[]": ['{"[1,5)"}'],
    "daterange[]": ['{"[2024-01-01,2024-01-02)"}'],
    "tsrange[]": ['{"[2024-01-01,2024-01-02)"}'],
    "tstzrange[]": ['{"[2024-01-01,2024-01-02)"}'],
    "ltree[]": ["{a.b}"],
    "citext[]": ["{Ab}"],
    "bytea[]": ['{"\\\\x00ff"}'],
    "hstore[]": ['{"a=>1"}'],
    '"char"[]': ["{a}"],
    "tsvector[]": ["{a}"],
    "isbn[]": ["{0-393-04002-X}"],
}

# Values that it does not keep, and what a copy gets for each.
LOST = {
    "numeric": {"12.340": "12.34", "NaN": None, "Infinity": None, "-Infinity": None},
    "numeric(9,2)": {"NaN": None},
    "timestamp": {"294276-12-31": "infinity"},
    "timetz": {"01:00+02": "23:00+00", "23:30-05:30": "05:00+00"},
    "interval": {
        "25:00": "1 day 01:00",
        "-1 month": "-30 days -10:30",
        "1000 years 0.000001 s": "365250 days",
        "178000000 years": "106751991 days 04:00:54.775807",
    },
    "varbit": {"0010": "10", "0": ""},
    "varbit(1)": {"": None},
    "polygon": {"((1,2),(3,4),(5,0),(1,2))": "((1,2),(3,4),(5,0))"},
    "int4[]": {"{{1,2},{3,4}}": "{NULL,NULL}", "[0:1]={1,2}": "{1,2}"},
    "numeric[]": {"{1,NaN}": None, "{1.50}": "{1.5}"},
    "bit(3)[]": {"{101}": None},
    "box[]": {"{(1,1),(0,0)}": None},
    "line[]": {'{"{1,2,3}"}': None},
    "lseg[]": {'{"[(0,0),(1,1)]"}': None},
    "path[]": {'{"[(0,0),(1,1)]"}': None},
    "polygon[]": {'{"((0,0),(1,1),(1,0))"}': None},
    "circle[]": {'{"<(0,0),1>"}': None},
    # This one is in its events, but our sink reads their numbers as numeric.
    "float8": {"-0": "0"},
    # Its events leave these columns out.
    "interval[]": {"{01:00}": None},
    "money[]": {"{1.50}": None},
    "xml[]": {"{<a/>}": None},
    "varbit[]": {"{101}": None},
    "point[]": {'{"(1,2)"}': None},
    "name[]": {"{a}": None},
    "price[]": {"{1.50}": None},
    "pair": {"(1,a)": None},
    "tsquery": {"a & b": None},
    "jsonpath": {"$.a": None},
    "pg_lsn": {"1/2": None},
    "xid8": {"5": None},
    "regclass": {"pg_class": None},
    "int4multirange": {"{[1,2)}": None},
    "ean13": {"9780393040029": None},
}

# Too large to stay in their row.
_LARGE = {
    "text": "repeat('x', 2100)",
    "bytea": "repeat('x', 2100)::bytea",
    "jsonb": "to_jsonb(repeat('x', 2100))",
    "hstore": "hstore('k', repeat('x', 2100))",
    "text[]": "ARRAY[repeat('x', 2100)]",
    "bytea[]": "ARRAY[repeat('x', 2100)::bytea]",
    "int4[]": "array_fill(7, '{600}')",
    "int8[]": "array_fill(7, '{300}')",
    "uuid[]": f"array_fill('{UUID}'::uuid, '{{130}}')",
}

UNCHANGED = object()
"""Stands for a column's value in the event before."""


def _literal(text):
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


def _column(kind):
    """A column is named after its type."""
    name = kind.replace("[]", "_array").replace('"', "q").replace(")", "")
    return "a_" + name.replace("(", "_").replace(",", "_")


@dataclass(frozen=True)
class Table:
    name: str
    columns: str
    rows: str
    """Statements that fill it before it is published."""
    changes: tuple[str, ...]
    """Each is a transaction."""
    events: int
    """Of the rows and the changes, with tombstones."""
    losses: str = ""
    """Statements that do to the table what Debezium does to its copy."""
    differences: dict = field(default_factory=dict)
    """What we send where Debezium sends something else, by operation, id, row and column."""


def _insert(name, values, first_id, count):
    """The nth row has each type's nth value, or else NULL."""
    columns = [[*of, *[None] * count][:count] for of in values.values()]
    rows = (
        f"({first_id + n}, {', '.join(map(_literal, row))})"
        for n, row in enumerate(zip(*columns, strict=True))
    )
    return f"INSERT INTO {name} VALUES {', '.join(rows)}"


def _of_values(name, values, count, *changes, constraint="", **rest):
    """Debezium reads a snapshot and the log with different code, so both get every value."""
    columns = ", ".join(f"{_column(kind)} {kind} {constraint}" for kind in values)
    rows, more = (_insert(name, values, first_id, count) for first_id in (1, 101))
    return Table(name, f"id int PRIMARY KEY, {columns}", rows, (more, *changes), **rest)


_AFTER_LOSSES = {kind: list(pairs.values()) for kind, pairs in LOST.items()}

TABLES = [
    _of_values(
        "kept",
        KEPT,
        7,
        "UPDATE kept SET a_text = NULL, a_int4 = 2 WHERE id = 6",
        "UPDATE kept SET id = 200 WHERE id = 107",
        "DELETE FROM kept WHERE id = 7",
        events=20,
    ),
    _of_values(
        "required", KEPT, 1, "DELETE FROM required WHERE id = 1", constraint="NOT NULL", events=4
    ),
    _of_values(
        "lost",
        LOST,
        4,
        events=8,
        losses="; ".join(
            ["TRUNCATE lost", *(_insert("lost", _AFTER_LOSSES, n, 4) for n in (1, 101))]
        ),
        differences={
            (op, first_id, "after", column): value
            for op, first_id in (("r", 1), ("c", 101))
            for column, value in (
                ("a_int4_array", [1, 2, 3, 4]),
                ("a_numeric_array", [{"scale": 0, "value": "AQ=="}, None]),
            )
        },
    ),
    Table(
        "whole",
        "region text, day date, total numeric(9, 2) NOT NULL, note text, PRIMARY KEY (day, region)",
        """ALTER TABLE whole REPLICA IDENTITY FULL;
           INSERT INTO whole VALUES ('n', '2024-01-01', 1, 'a'), ('s', '2024-01-01', 2, NULL)""",
        (
            "UPDATE whole SET total = 3 WHERE region = 'n'",
            "DELETE FROM whole WHERE region = 's'",
            "TRUNCATE whole",
            "INSERT INTO whole VALUES ('e', '2024-01-02', 4, 'b'), ('w', '2024-01-02', 5, 'c')",
            "UPDATE whole SET day = '2024-01-03' WHERE region = 'e'",
        ),
        events=11,
    ),
    Table(
        "defaults",
        """id int PRIMARY KEY, stock int NOT NULL DEFAULT 5, rank int DEFAULT 7, label name,
           twice int GENERATED ALWAYS AS (2 * id) STORED""",
        "INSERT INTO defaults VALUES (1, 1, 1, 'one')",
        ("INSERT INTO defaults VALUES (2, 2, NULL, 'two')", "DELETE FROM defaults WHERE id = 1"),
        events=4,
        losses="UPDATE defaults SET rank = 7, label = NULL",
        differences={
            ("c", 2, "after", "rank"): None,
            ("c", 2, "after", "label"): "two",
            ("c", 2, "after", "twice"): 4,
            ("d", 1, "before", "stock"): 0,
            ("d", 1, "before", "rank"): None,
            ("d", 1, "before", "twice"): None,
        },
    ),
    Table(
        "toasted",
        "id int PRIMARY KEY, n int, " + ", ".join(f"{_column(kind)} {kind}" for kind in _LARGE),
        "".join(f"ALTER TABLE toasted ALTER {_column(k)} SET STORAGE EXTERNAL;" for k in _LARGE)
        + f"INSERT INTO toasted VALUES (1, 1, {', '.join(_LARGE.values())})",
        ("UPDATE toasted SET n = 2",),
        events=2,
        differences={("u", 1, "after", _column(kind)): UNCHANGED for kind in _LARGE},
    ),
]


# The JDBC sink binds a NULL of these types as a Boolean or a double, which PostgreSQL refuses.
_NEVER_NULL = {kind: 10 * KEPT[kind] for kind in ("bit(1)", "bit(10)", "money")}

# For the format `row`, which is to lose nothing.
FLAT = _of_values(
    "flat",
    {kind: [*KEPT.get(kind, ()), *LOST.get(kind, ())] for kind in KEPT | LOST} | _NEVER_NULL,
    10,
    "UPDATE flat SET a_text = NULL, a_int4 = 2 WHERE id = 1",
    "UPDATE flat SET id = 200 WHERE id = 102",
    "DELETE FROM flat WHERE id = 3",
    events=24,
)


def create(sql, tables):
    sql.execute(TYPES)
    for table in tables:
        sql.execute(f"CREATE TABLE {table.name} ({table.columns}); {table.rows}")


def change(sql, tables):
    for table in tables:
        for statement in table.changes:
            sql.execute(statement)
