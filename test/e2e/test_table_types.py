"""Every value of every type comes back from a published table with the same text."""

import pytest

EXTENSIONS = ["hstore", "citext", "ltree", "cube", "isn", "seg", "intarray"]

OWN_TYPES = """
    CREATE TYPE mood AS ENUM ('sad', 'NULL', 'a "b"');
    CREATE TYPE pair AS (n numeric, j jsonb, t text[]);
    CREATE DOMAIN positive AS numeric(6, 2) CHECK (VALUE > 0);
    CREATE DOMAIN numbers AS integer[];
"""

TEXTS = ["", "NULL", "null", ' a "b" \\ {c}, \n\té😀 ', "[1]", "\\x00"]
FLOATS = ["0", "-0", "NaN", "Infinity", "-Infinity", "0.1", "1e-37", "3.4028235e38"]
JSONS = ["null", '"null"', '"a"', "1.10", "true", "[1, 2]", "[[], {}]", '{"a": 1e30, "b": [null]}']
TIMES = [
    "infinity",
    "-infinity",
    "4713-11-24 00:00:01 BC",
    "0001-01-01 BC",
    "1969-12-31 23:59:59.5",
]
TIMES += ["2024-02-29 12:34:56.789012", "12345-01-01", "294276-12-31 23:59:59.999"]
RANGES = ["empty", "(,)"]

VALUES = {
    "bool": ["t", "f"],
    "int2": ["-32768", "32767"],
    "int4": ["-2147483648", "2147483647"],
    "int8": ["-9223372036854775808", "9223372036854775807"],
    "float4": [*FLOATS, "1e-45"],
    "float8": [*FLOATS, "5e-324", "1.7976931348623157e308", "0.30000000000000004"],
    "numeric": ["0.000", "-1.10", "NaN", "Infinity", "-Infinity", "1e1000", "1e-1000"],
    "numeric(5,2)": ["-999.99", "0", "NaN"],
    "numeric(1000,500)": ["1e-500", "-9e499"],
    "money": ["-92233720368547758.08", "0.01"],
    "text": TEXTS,
    "varchar": TEXTS,
    "bpchar": TEXTS,
    "char(3)": ["", "a"],
    "name": TEXTS,
    '"char"': ["", "a", "\\"],
    "citext": ["MiXed"],
    "bytea": ["", "\\x00ff5c"],
    "uuid": ["00000000-0000-0000-0000-000000000000", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"],
    "json": [*JSONS, ' {"a":1,  "a":2} ', '"\\u0000"'],
    "jsonb": JSONS,
    "jsonpath": ['strict $."a"[*] ? (@ > 1)'],
    "xml": ["", "text <a>&amp;</a>", '<?xml version="1.0" standalone="yes"?><a/>'],
    "date": ["infinity", "-infinity", "4713-11-24 BC", "0001-01-01 BC", "5874897-12-31"],
    "time": ["00:00", "24:00", "23:59:59.999999"],
    "timetz": ["24:00-15:59", "00:00:00.000001+05:30:15"],
    "timestamp": [*TIMES, "294276-12-31 23:59:59.999999"],
    "timestamp(3)": TIMES,
    "timestamptz": [*TIMES, "1800-01-01 12:00+01"],
    "interval": ["0", "-1 year +2 days -00:00:00.000001", "178000000 years", "1000000 hours"],
    "interval year to month": ["-1-2"],
    "bit": ["0", "1"],
    "bit(9)": ["000000001"],
    "varbit": ["", "0010"],
    "point": ["(0.1,-0)", "(NaN,Infinity)"],
    "line": ["{1,0.30000000000000004,3}"],
    "lseg": ["[(0,0),(1,1)]"],
    "box": ["(1,1),(0,0)"],
    "path": ["[(0,0),(1,1)]", "((0,0),(1,1))"],
    "polygon": ["((0,0),(1,1),(1,0))"],
    "circle": ["<(0,0),0.1>"],
    "inet": ["::1", "192.0.2.1/24"],
    "cidr": ["192.0.2.0/24"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "tsvector": ["", "'a b':1A 'c''d':2"],
    "tsquery": ["a:* & !(b <-> c)"],
    "int4range": [*RANGES, "[1,2]"],
    "int8range": RANGES,
    "numrange": [*RANGES, "(1.10,2]"],
    "daterange": [*RANGES, "[2024-01-02,infinity]"],
    "tsrange": ["[2024-01-02 03:04,)"],
    "tstzrange": ["[2024-01-02 03:04+05,)"],
    "int4multirange": ["{}", "{[1,2],[5,)}"],
    "int8multirange": ["{[1,2]}"],
    "nummultirange": ["{[1.0,2]}"],
    "datemultirange": ["{[2024-01-02,)}"],
    "tsmultirange": ["{[2024-01-02,)}"],
    "tstzmultirange": ["{[2024-01-02,)}"],
    "oid": ["0", "4294967295"],
    "tid": ["(4294967295,65535)"],
    "xid": ["4294967295"],
    "xid8": ["18446744073709551615"],
    "cid": ["7"],
    "pg_lsn": ["FFFFFFFF/FFFFFFFF"],
    "pg_snapshot": ["10:20:10,14"],
    "txid_snapshot": ["10:20:"],
    "int2vector": ["", "1 2"],
    "oidvector": ["1 2"],
    "refcursor": ["a b"],
    "aclitem": ["pg_monitor=r*/pg_monitor"],
    "regclass": ["pg_class", "t"],
    "regcollation": ['"C"'],
    "regconfig": ["english"],
    "regdictionary": ["simple"],
    "regnamespace": ["public"],
    "regoper": ["||/"],
    "regoperator": ["+(int,int)"],
    "regproc": ["now"],
    "regprocedure": ["abs(int)"],
    "regrole": ["pg_monitor"],
    "regtype": ["mood", "int[]"],
    "hstore": ["", 'a=>NULL, "b\\"c"=>"NULL", ""=>""'],
    "ltree": ["", "a.b"],
    "lquery": ["a.*{1,2}"],
    "ltxtquery": ["a & !b*"],
    "cube": ["(0.1,2),(3,4)"],
    "seg": ["<1.50 .. ~2"],
    "query_int": ["1 & !2"],
    "ean13": ["978-0-393-04002-9"],
    "isbn": ["0-393-04002-X"],
    "isbn13": ["978-0-393-04002-9"],
    "ismn": ["M-2306-7118-7"],
    "ismn13": ["979-0-2306-7118-7"],
    "issn": ["1436-4522"],
    "issn13": ["977-1436-452-00-8"],
    "upc": ["220356483481"],
    "mood": ["NULL", 'a "b"'],
    "pair": ["(,,)", '(1.0,null,"{NULL,""""}")'],
    "positive": ["0.5"],
    "numbers": ["{}", "{1,NULL}", "[0:0]={1}"],
}

# No text is a value of these.
WITHOUT_INPUT = {"pg_node_tree", "pg_ndistinct", "pg_dependencies", "pg_mcv_list", "gtsvector"}
WITHOUT_INPUT |= {"pg_brin_bloom_summary", "pg_brin_minmax_multi_summary"}
WITHOUT_INPUT |= {"ghstore", "ltree_gist", "intbig_gkey"}

UNTESTED = """
    SELECT typname FROM pg_type t
    WHERE typtype IN ('b', 'r', 'm')
        AND typnamespace::regnamespace::text IN ('pg_catalog', 'public')
        AND NOT EXISTS (SELECT FROM pg_type WHERE typarray = t.oid) AND oid <> ALL (%s::regtype[])
"""

# What a value's text, or the reading of it, may depend on.
ODD_SETTINGS = {
    "DateStyle": "SQL, DMY",
    "IntervalStyle": "sql_standard",
    "TimeZone": "Asia/Kolkata",
    "bytea_output": "escape",
    "extra_float_digits": "-5",
}


def insert_values(session, first_id):
    """A column of each type, with a row for each value; and of its arrays, in several shapes."""
    for row in range(max(map(len, VALUES.values())) + 1):
        expressions, parameters = [], []
        for name, values in VALUES.items():
            array = f"ARRAY(SELECT v::{name} FROM unnest(%s::text[]) v)"
            shapes = [array, f"array_fill(%s::text::{name}, '{{2,1}}')"]
            shapes += [
                f"array_fill(%s::text::{name}, '{{1}}', '{{-1}}')",
                f"ARRAY[%s::text::{name}]",
            ]
            if (name.endswith("vector") and name != "tsvector") or name == "numbers":
                shapes = [f"array_fill(%s::text::{name}, '{{2}}')"] * 4
            shape = shapes[row % 4]
            expressions += [f"%s::text::{name}", shape if row < 8 else "left(%s, 0) || '{}'"]
            expressions[-1] = f"({expressions[-1]})::{name}[]"
            parameters += [values[row] if row < len(values) else None]
            parameters += [[*values, None] if shape == array and row < 8 else values[-1]]
        session.execute(
            f"INSERT INTO t VALUES ({first_id + row}, {', '.join(expressions)})", *parameters
        )


@pytest.mark.parametrize("event_format", ["json", "avro", "row"])
def test_every_type(new_mirror, event_format):
    mirror = new_mirror()
    mirror.on_both("".join(f"CREATE EXTENSION {name};" for name in EXTENSIONS) + OWN_TYPES)
    assert set(mirror.source.column(UNTESTED, list(VALUES))) - WITHOUT_INPUT == set()

    columns = [f'"{n} one" {name}, many{n} {name}[]' for n, name in enumerate(VALUES)]
    mirror.on_both(f"CREATE TABLE t (id integer PRIMARY KEY, {', '.join(columns)})")
    insert_values(mirror.source, 0)
    writer = mirror.source_db.connect()
    for name, value in ODD_SETTINGS.items():
        for session, db in (mirror.source, mirror.source_db), (mirror.copy, mirror.copy_db):
            session.execute(f"ALTER DATABASE {db.name} SET {name} = '{value}'")
        writer.execute(f"SET {name} = '{value}'")

    mirror.publish(format=event_format)
    mirror.sink(mode="upsert" if event_format == "row" else "mirror")
    mirror.wait_until_equal()
    writer.execute("CREATE TEMPORARY TABLE more AS TABLE t; UPDATE more SET id = id + 100")
    writer.execute("INSERT INTO t TABLE more; DELETE FROM t WHERE id = 1")
    mirror.wait_until_equal()


@pytest.mark.parametrize("event_format", ["json", "avro"])
def test_a_json_null_is_not_a_null(new_mirror, event_format):
    mirror = new_mirror()
    mirror.on_both("CREATE TABLE t (id jsonb PRIMARY KEY, j jsonb NOT NULL, js jsonb[])")
    mirror.publish(format=event_format)
    mirror.sink()
    mirror.source.execute("INSERT INTO t VALUES ('null', 'null', ARRAY['[1,2]', '[3,4]']::jsonb[])")
    mirror.wait_until_equal()
    assert mirror.copy.value("SELECT array_dims(js) FROM t") == "[1:2]"
