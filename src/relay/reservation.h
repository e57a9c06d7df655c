/*-------------------------------------------------------------------------
 *
 * reservation.h
 *	  Deciding which transaction gets which message.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RESERVATION_H
#define RELAY_RESERVATION_H

#include "relay/stock.h"
#include "relay/request.h"

/*
 * Needs a transaction.  Appends the messages to the response, and returns how
 * many there are.
 */
extern int reservation_hand_out(Stock *stock, Holder *holder,
								const Request *request, ByteBuffer *response);

extern void reservation_give_back(Stock *stock, const Holder *holder,
								  const Request *request);

/* Needs a transaction.  Close or reserve the offers that have been claimed. */
extern void reservation_check_inbox(Entry *entry);

/* For holders_sweep(). */
extern void reservation_release(Holder *holder, uint32 committed_receives);

extern void reservation_end_delays(Stock *stock);

#endif /* RELAY_RESERVATION_H */
