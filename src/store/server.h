/*-------------------------------------------------------------------------
 *
 * server.h
 *	  Servers: the foreign server object, and its lasting identity.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_SERVER_H
#define STORE_SERVER_H

#include "ipc/shared.h"
#include "store/options.h"

#define WRAPPER_NAME "pulsar"
#define COPY_HINT                                                              \
	"Call pulsar.take_over() to replace the original, or pulsar.reset() to start afresh."
#define WITNESS_TOPIC_PREFIX "pg_pulsar_witness_"

/* Plain data, like its options. */
typedef struct Server
{
	Oid oid;
	NameData name;
	pg_uuid_t id;
	int64 epoch;
	bool paused;  /* by its owner */
	bool is_copy; /* restored or cloned, and not taken over */
	bool superseded;
	bool is_updated;	   /* see tables_are_updated() */
	bool is_from_0_1_0;	   /* and so keeps the defaults of that release */
	bool is_well_defined;  /* its options are valid, the login aside */
	ServerOptions options; /* with the witness topic filled in */
} Server;

/*
 * Find a server on which the current user has USAGE, and keep it from being
 * dropped until the transaction ends.  The result is good until the next call.
 * If this gave the server its identity, it sets *registered: the relay has to
 * be told.
 */
extern const Server *server_use(const char *name, bool *registered);

/*
 * Its steps before and after the check of rights.  If server_hold() returns
 * false, something has changed, and the caller starts again.
 */
extern const Server *server_find(const char *name, bool *registered);
extern bool server_hold(const Server *server);

extern bool server_has_usage(Oid oid, Oid role);
extern void server_check_usage(Oid oid);

/*
 * These neither lock nor check rights.  "problem" tells of options that are
 * invalid or not permitted, with which the broker must not be contacted.
 */
extern bool server_read(Oid oid, Server *server, Failure *problem);
extern Oid server_oid_of(const pg_uuid_t *id);
extern List *server_list_oids(void);

extern bool server_identity_of(const char *name, pg_uuid_t *id);

/*
 * If "id" is NULL, a new one is generated.  Unless "is_new", it gets the
 * defaults of 0.1.0.
 */
extern void server_register(const char *name, const pg_uuid_t *id, bool is_new);
extern void server_unregister(const pg_uuid_t *id);

/*
 * Store the name, epoch and "paused" of a server, and unless it is a copy, make
 * this database its home.
 */
extern void server_write(const Server *server);

/* Have every session forget what it knows of servers, at commit. */
extern void servers_invalidate(void);

/* With anything but SERVER_IS_RUNNING, the broker must not be contacted. */
extern ServerState server_intended_state(const Server *server);

/* Whether resume() would make it run. */
extern bool server_is_only_paused(const Server *server);

/*
 * Whether that is the case; if so, describe it as the error of a call that
 * needs the broker.
 */
extern bool server_is_closed(const Server *server, Failure *failure);

/* Whether txn_prepare_commit works with it; if not, why. */
extern bool server_can_stage(const Server *server, Failure *failure);

#endif /* STORE_SERVER_H */
