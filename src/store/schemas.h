/*-------------------------------------------------------------------------
 *
 * schemas.h
 *	  The schemas with which messages are sent to topics.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_SCHEMAS_H
#define STORE_SCHEMAS_H

#include "store/tables.h"
#include "wire/schema.h"

/* Topics are full names in UTF-8, and a partition has its topic's schema. */

typedef struct TopicSchema
{
	SchemaType type;
	const char *definition; /* in the database's encoding; never NULL */
	bool is_of_publication; /* and so never the topic's own */
} TopicSchema;

/*
 * A journal row says how its messages for each topic were written: with the
 * schema that has a certain fingerprint, or in one of these two ways.  Those
 * take the schema that their topic has when they are delivered.
 */
#define WRITTEN_AS_BYTES 0
#define WRITTEN_AS_JSON 1 /* and encoded then, if that schema is binary */

extern uint64 schema_fingerprint(TopicSchema schema);

/* In UTF-8. */
extern Bytes schema_definition(TopicSchema schema);

/* Reading yields SCHEMA_NONE for none, and writing that removes one. */
extern TopicSchema schema_read(const pg_uuid_t *server, const char *topic);
extern void schema_write(const pg_uuid_t *server, const char *topic,
						 TopicSchema schema);

/* Store one for good, for journal rows to name. */
extern void schema_keep(const pg_uuid_t *server, const char *topic,
						TopicSchema schema);

/* One of those, or a binary one that the topic has had.  False if none. */
extern bool schema_read_replaced(const pg_uuid_t *server, const char *topic,
								 uint64 fingerprint, TopicSchema *schema);

/* See set_validation. */
extern bool validation_read(const pg_uuid_t *server, const char *topic);
extern void validation_write(const pg_uuid_t *server, const char *topic,
							 bool is_enabled);

/* This grows whenever what this session has read may have changed. */
extern uint64 schemas_change_count(void);

/* Whether this transaction has written one, which the relay cannot see yet. */
extern bool schemas_are_uncommitted(void);

/* With those of the registry. */
extern void schemas_move(const pg_uuid_t *from, const pg_uuid_t *to);

/* For the tables whose first two columns are a server and a topic. */
extern Datum schema_topic_datum(const char *topic);
extern void schema_scan_topic(TableScan *scan, TableId table, LOCKMODE mode,
							  const pg_uuid_t *server, const char *topic);

#endif /* STORE_SCHEMAS_H */
