/*-------------------------------------------------------------------------
 *
 * witness.h
 *	  Writing, reading and keeping a server's witness topic.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_WITNESS_H
#define RELAY_WITNESS_H

#include "client/consumer.h"
#include "client/producer.h"
#include "relay/mailbox.h"

typedef struct Witness
{
	Client *client;
	Mailbox *mailbox;
	char topic[TOPIC_NAME_SIZE];
	char partition[PARTITION_NAME_SIZE];

	Consumer *keeper;
	bool keeper_is_open;
	bool has_rival; /* that is yet to be alerted */
	bool is_connected;
	Producer *producer;
	bool is_claimed;
	ActionKind writing;

	Consumer *reader;
	bool reader_is_open;
	Arrival *unread;
	Arrival *last_unread;
	Arrival *being_read;
} Witness;

/* These carry out actions, and post the answers to the mailbox. */
extern void witness_connect(Witness *witness, Client *client, Mailbox *mailbox,
							const char *topic, bool has_rival);
extern void witness_claim(Witness *witness, const char *producer_name,
						  bool fence);
extern void witness_write(Witness *witness, const Action *action);
extern void witness_start_reading(Witness *witness, Bookmark bookmark);
extern void witness_stop_reading(Witness *witness);
extern void witness_disconnect(Witness *witness);

/* The event lasts until the next call. */
extern bool witness_next_marker(Witness *witness, Event *event);

/* Make a relay that has been fenced, and may be idle, recover and find out. */
extern void witness_alert_rival(Witness *witness);

/* Let the broker forget what lies before this position. */
extern void witness_trim(Witness *witness, Position position);

#endif /* RELAY_WITNESS_H */
