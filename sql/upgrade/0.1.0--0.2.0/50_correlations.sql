CREATE FUNCTION pulsar.txn_query(correlation_id text, datasource text, query text) RETURNS SETOF jsonb
AS 'MODULE_PATHNAME', 'pg_pulsar_txn_query' LANGUAGE C;
COMMENT ON FUNCTION pulsar.txn_query(text, text, text) IS 'runs a statement under a correlation id, and returns its rows';

CREATE FUNCTION pulsar.txn_query(correlation_id text, datasource text, query text, VARIADIC parameters "any") RETURNS SETOF jsonb
AS 'MODULE_PATHNAME', 'pg_pulsar_txn_query' LANGUAGE C;
COMMENT ON FUNCTION pulsar.txn_query(text, text, text, "any") IS 'runs a statement with parameters under a correlation id, and returns its rows';

REVOKE EXECUTE ON FUNCTION pulsar.txn_query(text, text, text), pulsar.txn_query(text, text, text, "any") FROM PUBLIC;

