/*-------------------------------------------------------------------------
 *
 * event_plan.h
 *	  What it takes to make events of one table's rows.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PUBLISH_EVENT_PLAN_H
#define PUBLISH_EVENT_PLAN_H

#include "utils/rel.h"

#include "codec/codec.h"
#include "publish/column_json.h"
#include "store/publications.h"

typedef struct EventColumn
{
	const char *name;
	const char *label; /* in JSON, with its colon */
	AttrNumber number;
	ValueType type;
	bool is_not_null;
	bool is_in_replica_identity;
	bool is_left_out; /* by its format */
} EventColumn;

typedef struct EventPlan
{
	Oid table; /* the published one, or a partition */
	const TablePublication *publication;
	const char *problem; /* why nothing can be sent; then the rest is unset */

	const char *server;
	int n_columns;
	EventColumn *columns; /* as in its layout */
	List *key;			  /* indexes into those */
	bool key_is_unique;
	bool key_is_deferrable;
	bool has_full_identity;
	bool needs_settings;
	const char *source; /* the members that name the table, as JSON */

	Property properties[2];
	int n_properties;
	uint64 written_as;
	const Codec *codec; /* for Avro */
} EventPlan;

/* NULL unless it is published.  The result lasts until the next call. */
extern const EventPlan *event_plan_of(Relation table);

/* For a table that is no longer one of the publication's, or has been changed.
 */
extern EventPlan *event_plan_create(const TablePublication *publication,
									Relation table);

/* The plan's problem, or one of its owner's rights; or NULL. */
extern const char *event_plan_problem(const EventPlan *plan);

/* Store the schema, if any, that the publication's events are to have. */
extern void event_schema_keep(const TablePublication *publication,
							  Relation table);

#endif /* PUBLISH_EVENT_PLAN_H */
