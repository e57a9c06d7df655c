/*-------------------------------------------------------------------------
 *
 * topic_waits.h
 *	  The actions that wait for a delivery's topics.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_DRIVER_TOPIC_WAITS_H
#define RELAY_DRIVER_TOPIC_WAITS_H

#include "relay/direct/tag_reader.h"
#include "relay/send/delivery.h"
#include "relay/send/journal_scanner.h"

typedef struct TopicWaits
{
	const Server *server;
	List **subscriptions;
	const Machine *machine;
	JournalScanner *scanner;
	Pins *pins;

	/* These are the present connection's. */
	Client *client;
	ProducerCache *producers;

	List *waits;

	/* The one delivery that has acknowledgements in its txn; or NO_DELIVERY. */
	uint64 acknowledging;
} TopicWaits;

/*
 * ACTION_OPEN_PRODUCERS, ACTION_SEND_BARRIERS, ACTION_SEND_MESSAGES,
 * ACTION_SEND_TAGGED, or ACTION_REOPEN_PRODUCERS with a delivery.  The tag
 * reader is the last one, or NULL.
 */
extern void topic_waits_begin(TopicWaits *waits, const Action *action,
							  Delivery *delivery, const TagReader *tag_reader);

/*
 * Call in every iteration.  Returns a delivery whose answer the machine can
 * take, or NULL.  If that is EVENT_REFUSED or EVENT_FAILED, the delivery's
 * publisher has the refusals; "is_refused" is false if they are only failures.
 */
extern Delivery *topic_waits_poll(TopicWaits *waits, Event *answer,
								  bool *is_refused);

/* May the row join a delivery that has begun, given its acknowledgements? */
extern bool topic_waits_admit_row(const TopicWaits *waits,
								  const Delivery *delivery,
								  const JournalRow *row);

/* Forget the producers that have failed or grown old. */
extern void topic_waits_clean_up(TopicWaits *waits);

/* Before pins_advance(). */
extern void topic_waits_keep_pins(const TopicWaits *waits);

/* Before the producers are closed. */
extern void topic_waits_end_all(TopicWaits *waits);

#endif /* RELAY_DRIVER_TOPIC_WAITS_H */
