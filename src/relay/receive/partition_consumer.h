/*-------------------------------------------------------------------------
 *
 * partition_consumer.h
 *	  The consumer of one partition of a subscription.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_RECEIVE_PARTITION_CONSUMER_H
#define RELAY_RECEIVE_PARTITION_CONSUMER_H

#include "errors.h"
#include "relay/receive/receiver_queue.h"
#include "relay/receive/topic_reader.h"
#include "store/subscription.h"

/*
 * How many txns are remembered for relay/txn/pending_acks.c.  That covers some
 * seconds; on a busier partition, later txns clear what earlier ones left
 * pending.
 */
#define RECENT_TXNS 32

typedef enum TxnAckState
{
	TXN_ACK_NONE,
	TXN_ACK_SENT, /* it stays so if the consumer is closed */
	TXN_ACK_FAILED,
	TXN_ACK_CONFIRMED
} TxnAckState;

/* See resumption.c. */
typedef enum ResumeStep
{
	RESUME_UNCHECKED,
	RESUME_PROBING,
	RESUME_FOUND_GONE, /* and the topic's first position is known */
	RESUME_CREATING,
	RESUME_CREATED, /* and its cursor is where it was */
	RESUME_CHECKED
} ResumeStep;

/* See replay.c. */
typedef enum ReplayStep
{
	REPLAY_UNKNOWN,
	REPLAY_LOCATING,
	REPLAY_LOCATED,
	REPLAY_READING,
	REPLAY_KNOWN
} ReplayStep;

/* What the broker will send after a seek. */
typedef struct Replay
{
	ReplayStep step;
	Position start;
	Position end;
	uint64 first_publish_time;
	TopicReader reader;
	TimestampTz deadline; /* for the reader */
} Replay;

/* See compacted_view.c. */
typedef enum ProgressStep
{
	PROGRESS_UNCHECKED,
	PROGRESS_LOCATING,
	PROGRESS_LOCATED,
	PROGRESS_SEEKING,
	PROGRESS_SOUGHT,
	PROGRESS_CHECKED
} ProgressStep;

typedef struct ViewProgress
{
	ProgressStep step;
	bool has_sought; /* with the consumer before this one */
	Position cursor; /* the broker's, when the consumer was opened */
	Position done;	 /* all before it has been applied or stored */
	bool is_stored;
	Position received; /* just after this consumer's last entry */
	Position next;	   /* what "done" is about to become */
} ViewProgress;

/* The number of a match that is yet to be stored; see discovery.c. */
#define UNNUMBERED PG_INT32_MAX

/* The furthest entry that the current consumer has received. */
typedef struct Fetched
{
	Position end; /* just after it */
	uint64 publish_time;
} Fetched;

typedef struct PartitionConsumer
{
	int32 number; /* as in message ids */
	char name[PARTITION_NAME_SIZE];
	const char *broker_name; /* of its subscription */

	bool is_added_later; /* appeared after the first partition count */
	bool may_be_initial; /* or only seems to have; see discovery.c */

	Consumer *consumer;
	int max_size_kb; /* the size limit that it was opened with */
	bool is_open;
	bool has_failed;	 /* and is yet to be closed */
	Failure failure;	 /* the last, until it is open again */
	TimestampTz open_at; /* earliest time to open it again */
	int retry_delay_ms;

	ReceivedEntry *first_received; /* not yet in the receiver queue */
	ReceivedEntry *last_received;
	ReceiverQueue *queue; /* set before any consumer is opened */

	/* See prefetch.c. */
	bool has_overflowed; /* and takes nothing more until it is closed */
	TimestampTz single_permits_until; /* one permit at a time until then */
	Fetched fetched;

	/* See unreadable.c. */
	List *unreadable; /* that this consumer has received */
	bool has_more_unreadable;

	/* A seek or an unsubscribe. */
	bool cursor_change_is_sent;
	bool cursor_change_is_done;
	Replay replay;

	bool is_compacted;
	ViewProgress progress;

	/* See resumption.c. */
	ResumeStep resume_step;
	Consumer *helper; /* that probes for the subscription, or creates it */
	Position resume_at;
	Position topic_start;
	bool is_lost;
	bool is_resuming; /* and is stored as lost until that is done */
	bool must_store_position;

	int n_plain_commands; /* unanswered plain ACK commands; see acks.c */

	/* See relay/txn/txn_acks.c. */
	int n_txn_commands;	 /* unanswered ACK commands in txns */
	TxnAckState txn_ack; /* for the txn in progress */
	Failure txn_ack_failure;
	int n_txn_acks_lost; /* timed out or not stored, in a row */

	/* See relay/txn/pending_acks.c. */
	TxnId recent_txns[RECENT_TXNS]; /* a ring */
	uint64 n_txns;					/* number put into the ring */
	TimestampTz last_txn_at;
	bool may_have_pending_acks;
	bool is_excluded_from_txns;

	/* See inbox_pruning.c. */
	bool floor_is_known;
	Position floor; /* claims below this have been deleted */
	TimestampTz sampled_at;
	bool has_new_sample;
	Position new_sample;  /* start of the broker's backlog */
	Position old_sample;  /* the sample before that */
	Position prune_below; /* {0, 0} if there is nothing to prune */
} PartitionConsumer;

/* Open the consumer, or close it after a failure, as is due. */
extern void partition_consumer_advance(PartitionConsumer *partition,
									   Client *client,
									   const SubscriptionDef *def,
									   ReceiverQueue *queue);
extern void partition_consumer_close(PartitionConsumer *partition,
									 ReceiverQueue *queue);

static inline bool
partition_is_usable(const PartitionConsumer *partition)
{
	return partition->is_open && !partition->has_failed;
}

/* Whether it may be given permits, and have positions stored. */
static inline bool
partition_may_receive(const PartitionConsumer *partition)
{
	return partition_is_usable(partition) && partition->number != UNNUMBERED &&
		   (!partition->is_compacted ||
			partition->progress.step == PROGRESS_CHECKED);
}

/* For callbacks that leave the subscription something to do. */
static inline void
partition_wake(PartitionConsumer *partition)
{
	activity_wake(&partition->queue->activity);
}

/* Remember that this txn has acknowledgements on the partition. */
extern void partition_begin_txn_ack(PartitionConsumer *partition, TxnId txn);

/* Note the answer to a transactional acknowledgement.  Safe in callbacks. */
extern void partition_note_txn_ack(PartitionConsumer *partition,
								   const Reply *reply);

/*
 * Whether to acknowledge inside txns.  This is false while the broker fails to
 * record such acknowledgements, which lasts until it reloads the topic; and for
 * the compacted view.
 */
extern bool partition_takes_txn_acks(const PartitionConsumer *partition);

/* Safe inside callbacks.  The consumer will be closed, and opened again. */
extern void partition_consumer_fail(PartitionConsumer *partition,
									const Reply *reply);

/* The oldest entry not yet queued, or NULL.  The caller owns it. */
extern ReceivedEntry *partition_take_entry(PartitionConsumer *partition);

/* Seek or unsubscribe, whichever the definition asks for. */
extern void partition_change_cursor(PartitionConsumer *partition,
									const SubscriptionDef *def);

#endif /* RELAY_RECEIVE_PARTITION_CONSUMER_H */
