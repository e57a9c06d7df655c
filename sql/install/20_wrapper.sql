CREATE FUNCTION pulsar.validate_options(options text[], catalog oid) RETURNS void
AS 'MODULE_PATHNAME', 'pg_pulsar_validate_options' LANGUAGE C STRICT;
COMMENT ON FUNCTION pulsar.validate_options IS 'internal: checks the options of the pulsar wrapper''s objects';

CREATE FUNCTION pulsar.handle_foreign_tables() RETURNS fdw_handler
AS 'MODULE_PATHNAME', 'pg_pulsar_handle_foreign_tables' LANGUAGE C STRICT;
COMMENT ON FUNCTION pulsar.handle_foreign_tables IS 'internal: the handler of the pulsar wrapper';

CREATE FOREIGN DATA WRAPPER pulsar HANDLER pulsar.handle_foreign_tables VALIDATOR pulsar.validate_options;
COMMENT ON FOREIGN DATA WRAPPER pulsar IS 'an Apache Pulsar cluster, as a server';

