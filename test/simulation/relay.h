/*-------------------------------------------------------------------------
 *
 * relay.h
 *	  The simulation's driver of the state machine.
 *
 *-------------------------------------------------------------------------
 */
#ifndef SIMULATION_RELAY_H
#define SIMULATION_RELAY_H

#include "simulation/client.h"
#include "simulation/host.h"

typedef struct QueuedEvent
{
	struct QueuedEvent *next;
	Event event;
} QueuedEvent;

typedef struct Queue
{
	QueuedEvent *first;
	QueuedEvent *last;
} Queue;

typedef struct QueuedSend
{
	struct QueuedSend *next;
	int label; /* a row or a draft */
	int index;
} QueuedSend;

/* Each set of topics, here and below, has a bit for each. */
typedef struct Publisher
{
	uint64_t topics; /* that the load goes to */
	int n_unanswered;
	uint64_t failed_topics;
	RowSet refused_rows;
	bool message_is_refused;
	uint64_t barrier_topics;

	TxnId txn; /* serial 0 for tagged entries */
	RowSet unsent;
	bool is_crawling; /* through those */
	QueuedSend *queued[N_DATA_TOPICS];
	uint64_t held_topics;
	uint64_t stored_topics; /* that have answered a send */
	Position firsts[N_DATA_TOPICS];
} Publisher;

struct Process;

/* One delivery, repair or stage in progress. */
typedef struct Load
{
	struct Load *next;
	uint64_t delivery;
	RowSet rows;
	int draft; /* in place of those; or 0 */
	int keyless_topic;
	uint64_t spared_topics; /* those that a repair leaves out */
	Publisher publisher;

	/* The action that waits for its topics, if "poll" is set. */
	ActionKind polled;
	bool (*poll)(struct Process *process, struct Load *load, Event *answer);
	int n_reopening;
	bool was_busy;
	uint64_t busy_until;
} Load;

typedef enum TagStep
{
	TAGS_PINNING,
	TAGS_OPENING,
	TAGS_BARRIER,
	TAGS_READING,
	TAGS_CHECKING_PIN,

	TAGS_READ,
	TAGS_LOST,
	TAGS_GIVEN_UP
} TagStep;

typedef struct TagReading
{
	TagStep step;
	Position anchor;
	Position next;
	Position barrier;
	uint64_t act_at;
	uint64_t delay_ms;
	uint64_t deadline;
	bool has_producer;
	bool is_in_flight;
	int request; /* the one whose reply counts */
} TagReading;

typedef struct TagReader
{
	const char *producer_name;
	uint64_t topics;
	TagReading readings[N_DATA_TOPICS];
	SpanSet spans;

	/* Afterwards, for excuses.c. */
	uint64_t unread_topics;
	uint64_t rightly_lost_topics;
} TagReader;

typedef struct Pin
{
	bool may_exist;
	bool exists;
	bool was_refused;
	uint64_t used_at;
	Position first;
	bool has_task;
	FrameKind task;
	int n_tasks;
} Pin;

typedef struct Pins
{
	Pin of[N_DATA_TOPICS];
	uint64_t advance_at;
	uint64_t release_until; /* 0 unless all are being removed */
} Pins;

/* One attempt at working with the broker: it lasts until the first failure. */
typedef struct Actions
{
	Client *client; /* NULL while disconnected */
	Queue events;
	Queue records;
	bool has_failed;
	bool defers_failure; /* while a txn is being ended */
	int reader;			 /* the number of the one in use */
	bool is_reading;
	const char *producer_name;
	uint64_t open_topics;
	uint64_t anchored_topics;
	uint64_t pin_checked_topics;
	Position lasts[N_DATA_TOPICS]; /* each producer's last receipt */

	/* The action that actions_poll() has to complete, if "poll" is set. */
	ActionKind polled;
	bool (*poll)(struct Process *process, Event *answer);
	TagReader tag_reader;
	int n_tag_requests;

	/* The requests that any other action has under way. */
	int n_unanswered;
	bool was_busy;
	bool awaits_witness; /* so that no other receipt can come first */

	/* The txn that is being ended. */
	ActionKind ending;
	TxnId ending_txn;
	uint64_t ending_topics;
	bool must_verify; /* the coordinator has just agreed */
	struct Verification *verification;
} Actions;

typedef struct Consumers
{
	Client *client;
	struct Consumer *of[N_TOPICS];
	int n_opened;
} Consumers;

#define MAX_SESSIONS 3

typedef enum SessionStep
{
	SESSION_IDLE,
	SESSION_WAITING, /* in txn_prepare_commit */
	SESSION_STAGED,
	SESSION_LEAVING /* without a commit of its ticket */
} SessionStep;

typedef struct Session
{
	SessionStep step;
	int draft;
} Session;

/* What a crash takes with it. */
typedef struct Process
{
	struct Relay *relay;
	bool is_alive;
	Host *host;
	Fencing *fencing;
	Machine machine;

	int n_refusals;
	Actions actions;
	Pins pins;
	Consumers consumers;

	uint64_t timer_at;
	uint64_t wake_at; /* the earliest iteration that is on the agenda */
	uint64_t frozen_until;
	uint64_t coordinator; /* the one that it keeps to */
	TxnId unused;		  /* begun, and nothing sent in it; serial 0 for none */
	uint64_t unused_until;

	Load *loads;
	bool repair_is_refused; /* for good, in this recovery */
	TxnId last_read_back;
	Session sessions[MAX_SESSIONS];
	Bookmark recovering_from;
} Process;

typedef struct Relay
{
	int number;
	Database database;
	Process *process;	 /* NULL while the database is down */
	bool is_retired;	 /* it stays down */
	bool has_recovered;	 /* in any process */
	MessageSet received; /* an application may keep the ids */

	/* A load that is too large for its TTL takes this long over each row. */
	uint64_t row_ms;
	uint64_t crawls_until;
	uint64_t slow_topics; /* if it uses one of these */
} Relay;

/* relay.c */
extern bool relay_will_fence(const Database *database);
extern void relay_start(void *relay);
extern void relay_kill(Relay *relay);
extern void relay_wake(Process *process, uint64_t delay_ms);
extern void relay_commit_row(Relay *relay);
extern void relay_note_refusal(Process *process, const Load *load, int row);
extern Load *relay_add_load(Process *process, Load load);
extern Load *relay_find_load(const Process *process, uint64_t delivery);
extern void relay_post(Process *process, Queue *queue, Event event);
extern void relay_post_done(Process *process, ActionKind action);

/* sessions.c */
extern void sessions_step(Process *process, bool is_alone);
extern void sessions_leave(Process *process);
extern bool sessions_next_unwanted(Process *process, Event *event);
extern bool sessions_next_stage(Process *process, Event *event);
extern void sessions_note_staged(Process *process, int draft, bool succeeded);

/* actions.c */
extern void actions_perform(Process *process, const Action *action);
extern void actions_poll(Process *process);
extern Load *actions_poll_topics(Process *process, Event *answer);
extern void actions_close_producer(Process *process, int topic,
								   const char *name);
extern void actions_disconnect(Process *process);
extern void actions_post(Process *process, Event event);
extern void actions_admit_failure(Process *process);

/* Returns true if the reply is good; otherwise it posts the failure. */
extern bool actions_check_reply(Process *process, const Frame *reply);

/* publisher.c.  A poll fills in the answer once it returns true. */
extern void publisher_open(Process *process, Load *load);
extern bool publisher_poll_opening(Process *process, Load *load, Event *answer);
extern void publisher_send_barriers(Process *process, Load *load);
extern bool publisher_poll_barriers(Process *process, Load *load,
									Event *answer);
extern void publisher_send(Process *process, Load *load, TxnId txn);
extern bool publisher_add_row(Process *process, Load *load, int row);
extern bool publisher_poll_sending(Process *process, Load *load, Event *answer);
extern void publisher_forget_producer(Process *process, int topic);

/* tag_reader.c.  "first_kept" is NULL if the pin could not be located. */
extern void tag_reader_begin(Process *process);
extern bool tag_reader_poll(Process *process, Event *answer);
extern void tag_reader_note_pin(Process *process, int topic,
								const Position *first_kept);

/* pins.c; see the extension's pins.h. */
extern void pins_init(Process *process);
extern void pins_disconnect(Process *process);
extern bool pins_acquire(Process *process, uint64_t topics, uint64_t *refused);
extern void pins_distrust(Process *process, uint64_t topics);
extern bool pins_locate(Process *process, int topic);
extern void pins_cancel_locating(Process *process, int topic);
extern void pins_advance(Process *process);
extern bool pins_release_all(Process *process);
extern uint64_t pins_outlived_by_rows(const Process *process);

/* new_txn.c */
extern void new_txn_perform(Process *process, uint64_t ttl_ms);
extern void new_txn_abort_unused(Process *process);

/* end_txn.c */
extern void end_txn_perform(Process *process, const Action *action);
extern void end_txn_poll(Process *process);
extern void end_txn_disconnect(Process *process);

/* read_back.c */
extern void read_back_perform(Process *process, const Action *action);

/* The parts of actions that planted bugs misuse. */
extern const char *actions_producer_name(const Writer *writer, bool is_direct);
extern Frame actions_registration(const Process *process, const Action *action);
extern Frame actions_record(const Process *process, const Action *action);
extern void actions_write(Process *process, Frame record);

#endif /* SIMULATION_RELAY_H */
