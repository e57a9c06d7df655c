/*-------------------------------------------------------------------------
 *
 * beginning.h
 *	  Getting Pulsar transactions, for dispatch.c.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_BEGINNING_H
#define RELAY_BEGINNING_H

#include "utils/timestamp.h"

#include "relay/mailbox.h"

typedef struct Beginning
{
	Client *client; /* NULL until every coordinator is connected */
	Mailbox *mailbox;
	uint32 coordinator; /* see coordinator_new_txn() */

	/* The last one asked for. */
	uint64 ttl_ms;
	TimestampTz asked_at;
	bool is_awaited;
	bool is_spare;
	TxnId txn;

	ByteBuffer unused; /* TxnIds; this outlasts a mishap */
} Beginning;

extern void beginning_connect(Beginning *beginning, Client *client,
							  Mailbox *mailbox);
extern void beginning_disconnect(Beginning *beginning);

/* ACTION_NEW_TXN.  The answer goes to the mailbox. */
extern void beginning_perform(Beginning *beginning, uint64 ttl_ms);

/* Something is about to be sent in it, so it has its intent. */
extern void beginning_note_use(Beginning *beginning);

/* While a commit is under way: get a spare, unless there is one. */
extern void beginning_look_ahead(Beginning *beginning, uint64 ttl_ms);

/* Call once a turn. */
extern void beginning_poll(Beginning *beginning);

#endif /* RELAY_BEGINNING_H */
