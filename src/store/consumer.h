/*-------------------------------------------------------------------------
 *
 * consumer.h
 *	  The definitions of managed consumers.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_CONSUMER_H
#define STORE_CONSUMER_H

#include "errors.h"
#include "store/subscription.h"

typedef struct ConsumerDef
{
	pg_uuid_t subscription;
	Oid owner;
	char handler[4 * NAMEDATALEN + 4]; /* qualified and quoted */
	Oid handler_owner;
	int32 batch_size;
	int32 n_workers;
	bool paused;
} ConsumerDef;

static inline bool
consumer_is_sink(const ConsumerDef *def)
{
	return def->handler[0] == '\0';
}

/* "search_path" may be NULL. */
extern bool consumer_def_read(const pg_uuid_t *subscription, ConsumerDef *def,
							  char **search_path);

/* The caller has locked the subscription. */
extern void consumer_def_write(const ConsumerDef *def, const char *search_path);
extern void consumer_def_delete(const pg_uuid_t *subscription);
extern void consumer_def_move(const pg_uuid_t *from, const pg_uuid_t *to);

extern Oid message_type_oid(void);

/* Its handler or its table; or InvalidOid, and "failure" says why it cannot
 * run. */
extern Oid consumer_def_check(const ConsumerDef *def,
							  const SubscriptionDef *subscription,
							  Failure *failure);

#endif /* STORE_CONSUMER_H */
