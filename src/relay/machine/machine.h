/*-------------------------------------------------------------------------
 *
 * machine.h
 *	  Delivery and recovery, as a state machine without I/O.
 *
 * The machine takes an event and answers with actions.  Its driver carries all
 * of them out, in order, before it passes the next event.  The real driver is
 * driver/driver.c; the simulation has another.
 *
 *-------------------------------------------------------------------------
 */
#ifndef RELAY_MACHINE_MACHINE_H
#define RELAY_MACHINE_MACHINE_H

#include "relay/witness/anchors.h"
#include "relay/witness/fencing.h"

/* In place of a delivery's id: a heartbeat, a sentinel, or no txn at all. */
#define NO_DELIVERY 0

typedef enum ActionKind
{
	/*
	 * Requests to the broker.  Each is answered by EVENT_DONE, by EVENT_FAILED,
	 * or by an event that its comment names.  For those that wait for topics,
	 * see background.c.
	 */

	/* Subscribe to the witness topic; unless direct, reach each coordinator. */
	ACTION_CONNECT,
	/* Become the witness topic's exclusive producer.  EVENT_BUSY. */
	ACTION_ACQUIRE_WITNESS_TOPIC,
	/* Open a producer on each of the delivery's partitions.  EVENT_REFUSED. */
	ACTION_OPEN_PRODUCERS,
	ACTION_NEW_TXN,
	/* Register the witness topic, and the delivery's topics if it names one. */
	ACTION_REGISTER,
	ACTION_WRITE_INTENT,
	ACTION_WRITE_WITNESS,
	/* Send messages and acknowledgements, and wait for all the answers. */
	ACTION_SEND_MESSAGES,
	ACTION_WRITE_RECEIPTS,
	/* Commit, and verify that.  EVENT_ALREADY_ENDED, EVENT_UNVERIFIED. */
	ACTION_COMMIT,
	/* Have a committed orphan's markers written, if the broker lets us. */
	ACTION_WRITE_MARKERS,
	/* Read an orphan's first entries, and answer with the findings. */
	ACTION_READ_BACK,
	/* Make a delivery of "ids" for the record's partitions.  EVENT_REFUSED. */
	ACTION_BEGIN_REPAIR,
	/*
	 * Open a txn's producers, and close them again.  EVENT_BUSY.  If it names
	 * a delivery, first close those that the delivery has open.
	 */
	ACTION_REOPEN_PRODUCERS,
	/* Abort a txn.  EVENT_ALREADY_ENDED, EVENT_NO_ANSWER. */
	ACTION_ABORT,
	/* Ask whether a txn is open.  EVENT_ALREADY_ENDED, also if it is ending. */
	ACTION_CHECK_OPEN,

	ACTION_WRITE_CHECKPOINT,
	/*
	 * Send a barrier with each of the delivery's producers that is new or has
	 * no anchor, and answer with their anchors.  EVENT_REFUSED.
	 */
	ACTION_SEND_BARRIERS,
	/* Send the messages with tags, and answer with the partitions' anchors. */
	ACTION_SEND_TAGGED,
	/*
	 * For each unsettled anchor, take the producer, send a barrier, and read
	 * the tags in between.  Answer with what has been found, and with the new
	 * anchors of partitions that could be read only in part.
	 */
	ACTION_READ_TAGS,

	/*
	 * A request to the database.  Give up any delivery that has not begun, and
	 * pass each of these journal rows to settling_review_row(): those in "ids",
	 * and if "with_inherited", all from before the relay started.
	 */
	ACTION_REVIEW_ROWS,

	/* These have no answer. */
	ACTION_DISCONNECT, /* and give up any delivery, and all queued events */
	ACTION_READ,	   /* anew: an EVENT_RECORD for each from "bookmark" on */
	ACTION_STOP_READING,
	ACTION_SET_TIMER, /* in place of the one before */

	/* Outcomes, for the driver to record. */
	/* The broker has all of the delivery, in a txn that stays open. */
	ACTION_STAGED,
	/* The delivery will not commit, and nothing more of it can arrive. */
	ACTION_GIVE_UP,
	/* Delete the rows in "ids", and store "bookmark"; either may be absent. */
	ACTION_DELIVERED,
	/* Put "ids" in doubt; if absent, all rows from before the relay started. */
	ACTION_IN_DOUBT,
	/* The record's txn counts as committed where there is no evidence left. */
	ACTION_ASSUMED,
	ACTION_RECOVERED,
	ACTION_SETTLED, /* outside a recovery: blocked rows may be free to go */
	ACTION_SUPERSEDED,

	N_ACTION_KINDS
} ActionKind;

typedef struct Action
{
	ActionKind kind;
	uint64_t delivery;		/* the id of the one that it concerns */
	WitnessRecord record;	/* to write; or just the txn and its partitions */
	bool fence;				/* ACTION_CONNECT, ACTION_ACQUIRE_WITNESS_TOPIC */
	bool is_gap;			/* ACTION_IN_DOUBT: for lost history, not a move */
	bool is_direct;			/* ACTION_CONNECT */
	bool with_inherited;	/* ACTION_REVIEW_ROWS */
	bool names_coordinator; /* ACTION_NEW_TXN: the record does; keep to that */
	Bytes ids;				/* of journal rows */
	Bookmark bookmark;
	uint64_t delay_ms;
} Action;

typedef enum EventKind
{
	EVENT_START,
	EVENT_STOP,
	EVENT_CLOSE,   /* while idle: close all partitions, before a stop */
	EVENT_DELIVER, /* while idle: these journal rows are durable */
	EVENT_STAGE,   /* while idle: these operations have yet to commit */
	EVENT_UNSTAGE, /* at any time: that stage will not be committed */
	EVENT_TIMER,
	EVENT_RECORD,
	EVENT_DONE,
	EVENT_BUSY,
	EVENT_REFUSED, /* the driver has given the delivery up */
	EVENT_ALREADY_ENDED,
	EVENT_NO_ANSWER,
	EVENT_UNVERIFIED, /* it has committed, but a partition may have moved */
	EVENT_FAILED	  /* any other failure, of an action or of a connection */
} EventKind;

/* On how many of a txn's partitions ACTION_READ_BACK has found what. */
typedef struct Findings
{
	int n_committed;
	int n_aborted; /* the event's items name these */
	int n_gone; /* the entry is trimmed, or its topic deleted or terminated */
	int n_forbidden; /* we may not read it */
	int n_undecided; /* it was out of reach, or stayed open, for too long */
} Findings;

typedef struct Event
{
	EventKind kind;
	ActionKind action;	  /* that it answers */
	TxnId txn;			  /* from ACTION_NEW_TXN */
	Position position;	  /* of a record, read or written */
	WitnessRecord record; /* its kind is 0 for someone else's message */
	Findings findings;
	bool may_lack_marker; /* EVENT_UNVERIFIED: on a partition with messages */

	/* A delivery's row ids; or an action's partitions, receipts or anchors. */
	Bytes items;

	/* From ACTION_READ_TAGS.  The partitions' names each end in NUL. */
	Bytes spans;
	Bytes read_partitions;
	Bytes lost_partitions;

	/* A new one; or that of the action, if this waited for topics. */
	uint64_t delivery;

	/* Of a new delivery; the ticket is also in EVENT_UNSTAGE. */
	uint64_t ttl_ms;	  /* how long sending may take */
	uint64_t ticket;	  /* 0 for rows that were not staged */
	uint64_t lifetime_ms; /* how long a stage is kept */
} Event;

/* Up to PHASE_OPENING, the txn in progress is not open. */
typedef enum Phase
{
	PHASE_STOPPED,
	PHASE_BACKING_OFF,

	/* connect.c */
	PHASE_CONNECTING,
	PHASE_ACQUIRING,

	PHASE_IDLE,

	/* delivery.c, also for heartbeats and sentinels */
	PHASE_OPENING,
	PHASE_BEGINNING,
	PHASE_REGISTERING,
	PHASE_SENDING,
	PHASE_RECORDING,
	PHASE_COMMITTING,

	PHASE_DISCARDING,

	/* background.c */
	PHASE_WITHDRAWING,

	/* direct.c, which begins with PHASE_OPENING */
	PHASE_SENDING_BARRIERS,
	PHASE_ANCHORING,
	PHASE_SENDING_TAGGED,
	PHASE_CHECKPOINTING,

	/* settling.c */
	PHASE_READING_TAGS,
	PHASE_REVIEWING,
	PHASE_SETTLING,

	/* recovery.c */
	PHASE_READING,
	PHASE_REOPENING,
	PHASE_ABORTING,
	PHASE_CHECKING,

	/* outcome.c */
	PHASE_WRITING_MARKERS,
	PHASE_READING_BACK,
	PHASE_BEGINNING_REPAIR
} Phase;

/*
 * The Pulsar transaction of one delivery, heartbeat or sentinel.  A direct one
 * has no txn, and uses "stamp" and "witness_position" for its checkpoint.
 */
typedef struct DeliveryTxn
{
	uint64_t delivery;
	ByteBuffer ids;		   /* of its journal rows */
	ByteBuffer partitions; /* each name ends in NUL */
	ByteBuffer receipts;   /* see witness/receipts.c */

	TxnId id;
	uint64_t stamp;
	uint64_t ttl_ms;
	uint64_t deadline; /* for its last send */
	int n_awaited;	   /* answers, in this phase */
	Position intent_position;
	Position witness_position;
	Bookmark bookmark;		/* the last witness before its intent */
	uint64_t registered_at; /* when it was last seen to be open */
	bool has_sent;			/* all its messages, and has their receipts */
	int n_overruns;			/* for which its TTL has been doubled */

	Phase phase;			  /* while it is in the background */
	struct DeliveryTxn *next; /* there, or among the stages */

	/* For one that is being staged, or has been. */
	uint64_t ticket;
	bool is_staging;
	uint64_t lifetime_ms;
	uint64_t expires_at; /* 0 once it must not commit */

} DeliveryTxn;

/*
 * A txn that recovery has read of, and whose outcome it has yet to establish.
 */
typedef struct Orphan
{
	struct Orphan *next;
	WitnessRecord record; /* the first of its records; without the items */
	Position position;	  /* of that one */
	Position last_position;

	/* From its records, as far as they have been read. */
	ByteBuffer partitions;
	ByteBuffer ids;
	ByteBuffer receipts;

	uint64_t waited_ms; /* for its producers */
	bool is_witnessed;
	bool is_aborted; /* by us */
	bool has_ended;	 /* somehow: our abort did not succeed */
	uint64_t ended_in_round;
} Orphan;

/* What one recovery keeps. */
typedef struct Recovery
{
	bool is_running;
	bool is_reading;			/* the witness topic */
	bool expects_bookmark;		/* as the first record */
	bool expects_first_witness; /* for want of a bookmark */
	bool found_gap;
	bool sentinel_was_read;
	uint64_t n_blocked_reads; /* since a sentinel was last read */
	uint64_t round;			  /* counts the sentinels */
	Orphan *orphans;
	uint64_t current_orphan; /* the stamp of the one being dealt with */
	/* Row ids for pending actions, which outlast their orphans. */
	ByteBuffer earlier_ids;
	ByteBuffer ids;
} Recovery;

/* A delivery's commit, from when it is sent until its outcome is known. */
typedef struct Unanswered
{
	uint64_t delivery; /* NO_DELIVERY if there is none */
	ByteBuffer ids;
	ByteBuffer receipts;
	uint64_t stamp;
	uint64_t deadline; /* it cannot expire before that */
	int n_aborts;	   /* ours, or another's that made the commit fail */
	bool ended_by_itself;
	bool is_committed;	   /* the coordinator said so */
	bool may_lack_marker;  /* we saw a partition move meanwhile */
	bool is_accounted_for; /* by the recovery in progress */
} Unanswered;

/* What direct deliveries have sent.  It matters in the other mode too. */
typedef struct Progress
{
	AnchorSet anchors;
	size_t n_unsettled; /* of those, between recoveries */
	SpanSet sent;		/* of rows that may still be in the journal */

	/* The rows that may have messages after an anchor. */
	ByteBuffer suspects;
	bool suspects_inherited; /* also all from before the relay started */

	/* The checkpoint being written, and the bytes since the last full one. */
	WitnessRecord checkpoint;
	ByteBuffer encoded_anchors;
	size_t n_repeated_bytes; /* at their front: those that it does not move */
	ByteBuffer encoded_spans;
	size_t size_since_full;

	uint64_t close_unused_at;
	bool is_reading_tags; /* outside a recovery, while the machine goes on */
	uint64_t settle_at;
	uint64_t settle_backoff_ms;
} Progress;

/* Row ids, for and from ACTION_REVIEW_ROWS. */
typedef struct Review
{
	ByteBuffer requested;
	ByteBuffer present;
	ByteBuffer finished;
	ByteBuffer in_doubt;
	ByteBuffer suspects;
} Review;

#define MAX_PENDING_ACTIONS 12

typedef struct Machine
{
	Fencing *fencing;
	uint64_t random;

	/* The driver sets these four before each event. */
	uint64_t now_ms;
	uint64_t timeout_ms;  /* for one answer of the broker */
	bool writes_receipts; /* which release 0.1.0 could not read */
	bool wants_direct;	  /* the server's option */

	Phase phase;
	bool is_direct;			/* until the next ACTION_CONNECT */
	bool needs_coordinator; /* for one recovery, to deal with an old txn */
	uint64_t backoff_ms;	/* the last; 0 after a commit */
	int n_overruns;			/* of a TTL, by the last txn to do so */
	uint64_t overrun_at;
	uint64_t heartbeat_at;

	Bookmark bookmark;
	Bookmark last_witness; /* later than the bookmark while txns are open */
	Position last_intent;
	bool has_recovered; /* at least once */
	bool needs_intent;	/* there has been none since the last recovery */
	bool has_discarded; /* a txn, and no intent has said since that it ended */

	DeliveryTxn txn; /* the one in progress, or else the last */
	DeliveryTxn *background;
	DeliveryTxn *stages; /* the oldest first */
	Unanswered unanswered;
	Recovery recovery;
	Progress progress;
	Review review;

	Action actions[MAX_PENDING_ACTIONS];
	int n_actions;
	int n_actions_done;
} Machine;

/* The machine starts out stopped.  "fencing" must outlast it. */
extern void machine_init(Machine *machine, Fencing *fencing, Bookmark bookmark,
						 uint64_t seed);
extern void machine_free(Machine *machine);

extern void machine_handle(Machine *machine, const Event *event);

/* The same action again, until it is declared done; NULL if there is none. */
extern const Action *machine_next_action(const Machine *machine);
extern void machine_action_done(Machine *machine);

/* NULL unless that stage is open, and could still be committed. */
extern const DeliveryTxn *machine_find_stage(const Machine *machine,
											 uint64_t ticket);
extern bool machine_has_stage(const Machine *machine, TxnId txn);

/* A journal row, as ACTION_REVIEW_ROWS finds it. */
typedef struct ReviewedRow
{
	const uint8_t *id;
	uint64_t n_messages;
	Bytes topics;	   /* each name ends in NUL */
	bool is_inherited; /* from before the relay started */
	bool is_in_doubt;  /* and in such a way that only an operator can end it */
} ReviewedRow;

/* It does no harm to pass a row twice. */
extern void settling_review_row(Machine *machine, const ReviewedRow *row);

/* Whether more journal rows could join the delivery just now. */
extern bool machine_takes_rows(const Machine *machine, uint64_t delivery);

/*
 * If so, and before any of it is sent.  "partitions" are now all of the
 * delivery's.  A txn can get no new ones, and any other must have an anchor.
 */
extern void machine_add_row(Machine *machine, uint64_t delivery,
							const uint8_t *id, Bytes partitions);

/* Whether a delivery or a stage in the background has begun to send. */
extern bool machine_is_sending(const Machine *machine);

/* Whether journal rows are being sent. */
extern bool machine_is_delivering(const Machine *machine);

/* Whether it can take the answer to an action that waited for topics. */
static inline bool
machine_takes_answer(const Machine *machine, uint64_t delivery)
{
	return machine->phase == PHASE_IDLE || machine->txn.delivery == delivery;
}

/* The same for ACTION_READ_TAGS. */
extern bool machine_takes_tags(const Machine *machine);

static inline bool
machine_has_open_partitions(const Machine *machine)
{
	return machine->phase == PHASE_IDLE &&
		   anchor_set_length(&machine->progress.anchors) >
			   machine->progress.n_unsettled;
}

/* Whether EVENT_CLOSE is allowed, and would have something to do. */
static inline bool
machine_may_close(const Machine *machine)
{
	return machine_has_open_partitions(machine) && !machine_is_sending(machine);
}

/* Whether stopping now would leave nothing open that we could close. */
static inline bool
machine_may_stop(const Machine *machine)
{
	return machine->phase <= PHASE_OPENING && machine->stages == NULL &&
		   !machine_is_sending(machine) &&
		   !machine_has_open_partitions(machine);
}

/* Whether it has recovered, and not failed or stopped since. */
static inline bool
machine_is_running(const Machine *machine)
{
	return machine->phase >= PHASE_IDLE && !machine->recovery.is_running;
}

/* Whether only a recovery could tell what has become of a delivery. */
static inline bool
machine_has_unanswered_commit(const Machine *machine)
{
	return machine->unanswered.delivery != NO_DELIVERY;
}

/* The same, in either mode. */
static inline bool
machine_has_unknown_outcome(const Machine *machine)
{
	return machine_has_unanswered_commit(machine) ||
		   machine->progress.suspects.len > 0;
}

#endif /* RELAY_MACHINE_MACHINE_H */
