"""The manual has every function, view, column and setting that the extension has, and no other."""

import re

from rig.paths import CHECKOUT

REFERENCE = (CHECKOUT / "docs/sql-reference.md").read_text()
PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md"), CHECKOUT / "examples/README.md"]
MANUAL = "".join(page.read_text() for page in PAGES)

FUNCTIONS = """
    SELECT DISTINCT proname::text, coalesce(proargnames[:pronargs], '{}')
    FROM pg_proc
    WHERE pronamespace = 'pulsar'::regnamespace
        AND obj_description(oid, 'pg_proc') NOT LIKE 'internal:%'
"""


def test_functions_and_their_arguments(sql):
    documented = {
        (name, *re.findall(r"\w+", arguments))
        for name, arguments in re.findall(r"`(\w+)\(([^)]*)\) →", REFERENCE)
    }
    actual = {(name, *arguments) for name, arguments in sql.rows(FUNCTIONS)}
    by_position = ("txn_cud", "txn_query")
    documented, actual = (
        {signature[:1] if signature[0] in by_position else signature for signature in signatures}
        for signatures in (documented, actual)
    )
    assert documented == actual


def test_views_and_their_columns(sql):
    names = sql.column("""
        SELECT DISTINCT unnest(ARRAY[table_name, column_name])::text
        FROM information_schema.views
            JOIN information_schema.columns USING (table_schema, table_name)
        WHERE table_schema = 'pulsar'""")
    assert "backlog_age" in names
    assert [name for name in names if f"`{name}`" not in MANUAL] == []


def test_settings(sql):
    settings = sql.column("SELECT name FROM pg_settings WHERE name ~ '^pulsar[.]'")
    assert set(re.findall(r"^\| `(pulsar\.\w+)` \|", MANUAL, re.M)) == set(settings)


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [h.lower().replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )
