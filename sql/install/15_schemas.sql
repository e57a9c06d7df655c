CREATE TABLE pulsar.topic_schemas (
	server uuid NOT NULL,
	topic text COLLATE "C" NOT NULL,
	type text NOT NULL,
	definition text NOT NULL,
	PRIMARY KEY (server, topic)
);
COMMENT ON TABLE pulsar.topic_schemas IS 'internal: the schema that sends to each topic carry';
SELECT pg_catalog.pg_extension_config_dump('pulsar.topic_schemas', '');
