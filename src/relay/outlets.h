/*-------------------------------------------------------------------------
 *
 * outlets.h
 *	  The producers of one client, and the partition counts of their topics.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_OUTLETS_H
#define RELAY_OUTLETS_H

#include "nodes/pg_list.h"
#include "utils/uuid.h"

#include "client/producer.h"
#include "errors.h"
#include "store/options.h"

typedef struct Outlets Outlets;

/* A producer for one partition. */
typedef struct Outlet
{
	char partition[PARTITION_NAME_SIZE];
	Outlets *owner;
	Producer *producer;
	bool is_open;
	Failure *failure;	/* or NULL */
	bool was_used;		/* since the last tidying */
	uint64 schema_hash; /* 0 for no schema */

	/* For the sender. */
	uint64 load_number;
	const void *first_user;

	/* The last transaction that sent here, and where its first entry went. */
	TxnId txn;
	bool has_first;
	Position first;
} Outlet;

typedef struct Route
{
	char topic[TOPIC_NAME_SIZE];
	Outlets *owner;
	bool is_counted;
	Failure *failure; /* or NULL */
	uint32 n_partitions;
	Outlet **outlets; /* each NULL until needed */
	ByteBuffer schema;
	uint64 schema_hash;
	uint64 schema_read_in; /* which round */
	uint64 load_number;	   /* for the sender */
} Route;

extern Outlets *outlets_create(Client *client, const char *producer_name,
							   Compression compression);
extern void outlets_destroy(Outlets *outlets);

/*
 * Have sends carry this server's schemas.  Outlets without a server are not for
 * sending, and open with whatever schema a topic insists on.
 */
extern void outlets_set_server(Outlets *outlets, const pg_uuid_t *server);

/* Between loads: forget what has failed or grown old. */
extern void outlets_tidy(Outlets *outlets);

/* These begin whatever is needed, and may return something not yet ready. */
extern Route *outlets_route(Outlets *outlets, const char *topic);
extern Outlet *outlets_partition(Outlets *outlets, Route *route, uint32 index);
extern Outlet *outlets_by_name(Outlets *outlets, const char *partition);

/* NULL if there is none; this begins nothing. */
extern Outlet *outlets_find(Outlets *outlets, const char *partition);

/* From names that each end in NUL, a list of pointers to them. */
extern List *split_partitions(Bytes names);

#endif /* RELAY_OUTLETS_H */
