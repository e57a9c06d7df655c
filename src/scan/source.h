/*-------------------------------------------------------------------------
 *
 * source.h
 *	  The topic behind a scan or a foreign table, and the right to read it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef SCAN_SOURCE_H
#define SCAN_SOURCE_H

#include "miscadmin.h"
#include "utils/relcache.h"

#include "store/server.h"
#include "store/table_options.h"

typedef struct Source
{
	const char *server_name; /* NULL for the default */
	TableOptions options;	 /* with a topic */
	Oid role;				 /* whose rights count, such as a view's owner */
} Source;

/* With an invalid "role", the current user's rights count. */
extern Source source_of_table(Relation table, Oid role);

/*
 * Raise an error unless the source may be read.  Otherwise yield the topic's
 * full name, in UTF-8, and return the server, as server_use() does.
 */
extern const Server *source_check_read(const Source *source,
									   char topic[TOPIC_NAME_SIZE]);

typedef struct SavedUser
{
	Oid id;
	int context;
} SavedUser;

/* No user's code may run in between.  An abort restores the user too. */
static inline SavedUser
become_role(Oid role)
{
	SavedUser saved;

	GetUserIdAndSecContext(&saved.id, &saved.context);
	SetUserIdAndSecContext(role, saved.context | SECURITY_LOCAL_USERID_CHANGE);
	return saved;
}

static inline void
restore_user(SavedUser saved)
{
	SetUserIdAndSecContext(saved.id, saved.context);
}

#endif /* SCAN_SOURCE_H */
