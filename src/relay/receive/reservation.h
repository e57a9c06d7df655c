/*-------------------------------------------------------------------------
 *
 * reservation.h
 *	  Deciding which transaction gets which message.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_RESERVATION_H
#define RELAY_RECEIVE_RESERVATION_H

#include "relay/loop/request.h"
#include "relay/receive/receiver_queue.h"

typedef struct SchemaUse
{
	const char *partition; /* under a pattern; otherwise NULL */
	uint64 version;
} SchemaUse;

/*
 * Reserve messages for a request, append them to the response, and return
 * their number.  Their SchemaUses are appended too, but not twice in a row.
 * The caller must be in a transaction.
 */
extern int reservation_receive(ReceiverQueue *queue, ReservingXact *reserver,
							   const Request *request, ByteBuffer *response,
							   ByteBuffer *schema_versions);

/*
 * Whether a new xact would get a message.  The caller must be in a transaction.
 */
extern bool reservation_would_receive(ReceiverQueue *queue);

extern void reservation_nack(ReceiverQueue *queue,
							 const ReservingXact *reserver,
							 const Request *request);

/*
 * Close or reserve those of an entry's messages that have claims.  The caller
 * must be in a transaction.
 */
extern void reservation_check_inbox(QueuedEntry *entry);

/* End the reservations of an xact; the callback of reserving_xacts_sweep(). */
extern void reservation_release(ReservingXact *reserver,
								uint32 committed_receives);

/* Make available the messages whose delay or lease has run out. */
extern void reservation_end_delays(ReceiverQueue *queue);

#endif /* RELAY_RECEIVE_RESERVATION_H */
